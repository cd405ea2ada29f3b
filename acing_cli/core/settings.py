"""The base class of all configurable objects."""

from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from acing_cli.core.errors import suggest_name
from acing_cli.core.identity import get_code_identity, serialize_identity, snapshot_source

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class Settings(BaseModel):
    """A validated, frozen set of options, with an identity that names the run's directory.

    Class names, field names and defaults are part of stored identities. Never rename them, and
    give a new field the default None.
    """

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,  # a column may be called 2024
        hide_input_in_errors=True,  # a misplaced value may be an API key
        validate_default=True,  # so that a default of 0 and a given 0.0 have the same identity
        defer_build=True,
    )

    identity_excluded_fields: ClassVar[frozenset[str]] = frozenset()
    """Fields that cannot change a result."""

    revision: ClassVar[int] = 0
    """Incremented when the behaviour changes, so that older journals are not replayed."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        snapshot_source(cls)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            for key in values:
                if key not in cls.model_fields:
                    suggestion = suggest_name(str(key), cls.model_fields)
                    raise ValueError(f"unknown key '{key}'. {suggestion}")
        return values

    def get_identity(self) -> dict[str, Any]:
        """Return, as JSON values, everything about this object that determines a result."""
        # None is omitted, so that adding an option does not rename stored runs.
        fields = {
            name: serialize_identity(value)
            for name in type(self).model_fields  # iterating over `self` adds cached properties
            if name not in self.identity_excluded_fields
            and (value := getattr(self, name)) is not None
        }
        revision = {"revision": self.revision} if self.revision else {}
        return get_code_identity(type(self)) | revision | fields
