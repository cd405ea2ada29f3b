"""The settings that locate an OpenAI-compatible server and authenticate to it."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

from pydantic import PositiveFloat, field_validator

from acing_cli.models.base import RateLimitSettings
from acing_cli.models.openai.providers import OPENAI_URL


def normalize_base_url(url: Any) -> str:
    """Return the URL without a trailing endpoint; raise `ValueError` if it is not a base URL."""
    normalized = str(url or OPENAI_URL).strip().rstrip("/").removesuffix("/chat/completions")
    parts = urlsplit(normalized)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a URL such as http://127.0.0.1:8000/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(
            "must hold no password or query; name a key's variable in api_key_env, and set "
            "query parameters in query"
        )
    return normalized


def validate_variable_name(name: str) -> None:
    """Raise `ValueError`, without repeating `name`, if it may be a secret instead of a name."""
    # Some providers' keys are valid variable names, but none is a short one in upper case.
    if name not in os.environ and not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,39}", name):
        raise ValueError("must be the name of an environment variable that is set, not a key")


class ServerSettings(RateLimitSettings):
    """A server's URL, the environment variable that holds its key, and the request timeout."""

    identity_excluded_fields = RateLimitSettings.identity_excluded_fields | {
        "api_key_env",
        "timeout",
    }

    base_url: str = OPENAI_URL
    api_key_env: str | None = None
    timeout: PositiveFloat = 120

    @field_validator("base_url", mode="before")
    @classmethod
    def _validate_base_url(cls, url: Any) -> str:
        return normalize_base_url(url)

    @field_validator("api_key_env")
    @classmethod
    def _validate_api_key_env(cls, name: str | None) -> str | None:
        if name:
            validate_variable_name(name)
        return name
