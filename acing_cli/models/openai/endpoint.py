"""A server with its credentials, as read from the environment."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from acing_cli.core.errors import AcingError

# Replacing a shorter value, such as the placeholder key "none", would corrupt replies.
MIN_REDACTED_KEY_LENGTH = 8
MIN_REDACTED_HEADER_LENGTH = 16  # a header can also hold an ordinary word


def _read_variable(name: str | None) -> str:
    return os.environ.get(name, "").strip() if name else ""


@dataclass(frozen=True)
class Endpoint:
    """Where requests go, and the names of the variables that authenticate them."""

    base_url: str
    key_variable: str | None
    header_variables: Mapping[str, str]  # header name -> environment variable
    query: Mapping[str, str]
    timeout: float
    is_openai: bool
    is_router: bool  # states each charge in `usage.cost`, as OpenRouter does

    @property
    def has_credentials(self) -> bool:
        """Whether requests carry a key or custom headers."""
        return bool(self.key_variable or self.header_variables)

    def check_variables(self, role: str) -> None:
        """Raise `AcingError` if a variable is unset or its value cannot be sent in a header."""
        for name in filter(None, [self.key_variable, *self.header_variables.values()]):
            value = _read_variable(name)
            if not value:
                raise AcingError(f"{role}: the environment variable {name} is not set.")
            if name == self.key_variable and not re.fullmatch(r"[!-~]*", value):
                raise AcingError(f"{role}: {name} holds a space or an unusual character.")
            if not re.fullmatch(r"[ -~]*", value):
                raise AcingError(f"{role}: {name} holds a character that is not printable ASCII.")

    def read_headers(self) -> dict[str, str]:
        """Return the authorisation header and the custom headers, by lower-case name."""
        headers = {
            header.lower(): _read_variable(name) for header, name in self.header_variables.items()
        }
        if self.key_variable or not headers:  # some keyless servers require the header
            key = _read_variable(self.key_variable) or "none"
            headers.setdefault("authorization", f"Bearer {key}")
        return headers

    def sanitize_text(self, text: str) -> str:
        """Return text from the server without echoed secrets and without lone surrogates."""
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return text.encode(errors="replace").decode()

    @cached_property
    def _secrets(self) -> list[str]:
        key = _read_variable(self.key_variable)
        header_words = " ".join(map(_read_variable, self.header_variables.values())).split()
        secrets = [word for word in header_words if len(word) >= MIN_REDACTED_HEADER_LENGTH]
        return [key, *secrets] if len(key) >= MIN_REDACTED_KEY_LENGTH else secrets
