"""Validation of replies against `task.response_format`."""

import json
from collections.abc import Mapping
from itertools import islice
from typing import Any

from acing_cli.core.errors import AcingError
from acing_cli.core.text import clip_text
from acing_cli.scoring.json_values import MAX_REPORTED_FIELDS

MAX_VIOLATION_BYTES = 200


class SchemaValidator:
    """Checks a reply exactly as production receives it, so a fence around it is a violation."""

    def __init__(self, response_format: Mapping[str, Any]) -> None:
        """Raise `AcingError` unless `response_format` has a JSON type and a valid schema."""
        from jsonschema import SchemaError, validators
        from referencing import Registry

        try:
            is_any_object = response_format["type"] == "json_object"
            schema = (
                {"type": "object"} if is_any_object else response_format["json_schema"]["schema"]
            )
            dialect = validators.validator_for(schema)
            dialect.check_schema(schema)
        except (KeyError, TypeError):
            raise AcingError(
                'task.response_format must be a JSON Schema, {"type": "json_object"} or '
                '{"type": "json_schema", "json_schema": {"name": ..., "schema": ...}}.'
            ) from None
        except SchemaError as error:
            raise AcingError(
                f"task.response_format holds an invalid schema: {error.message}."
            ) from None
        self._validator = dialect(schema, registry=Registry())  # an empty registry fetches no $ref

    def describe_violations(self, reply: str) -> str:
        """Return feedback that names each violation and its path, or "" for a valid reply."""
        from referencing.exceptions import Unresolvable

        try:
            value = json.loads(reply, parse_constant=_reject_constant)
            errors = list(islice(self._validator.iter_errors(value), MAX_REPORTED_FIELDS))
        except (ValueError, RecursionError) as error:
            return f"The reply must be JSON and nothing else: {error}."
        except Unresolvable as error:
            raise AcingError(f"task.response_format has a $ref outside it: {error.ref}.") from None
        violations = [
            clip_text(f"{error.json_path}: {error.message}", MAX_VIOLATION_BYTES)
            for error in errors
        ]
        return f"The reply violates the schema: {'; '.join(violations)}." if violations else ""


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")
