"""Identities of settings and user code, so that an edit to either starts a new run.

Code is identified by its source, which is the same on every Python version. Bytecode is used only
where no file holds the code that was loaded, as in a notebook.
"""

import inspect
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

from pydantic import BaseModel

from acing_cli.core.hashing import compute_digest
from acing_cli.core.source_files import is_library_path, locate_function, read_source

_SCALAR_TYPES = (str, int, float, type(None))
_MEMORY_ADDRESS = re.compile(r" at 0x\w+")
_CREDENTIAL_NAME = re.compile(r"api_?key|secret|password|token$", re.IGNORECASE)


def get_code_identity(code: Any) -> dict[str, Any]:
    """Return the name of a class or callable and, for user code, digests of its behaviour.

    They cover its source files, its defaults and closure, and a callable object's attributes.
    """
    return _IdentityEncoder().encode_code(code)


def serialize_identity(value: Any) -> Any:
    """Convert the value of a setting to JSON values."""
    if isinstance(value, BaseModel) and hasattr(value, "get_identity"):
        return value.get_identity()
    if isinstance(value, dict):
        return {key: serialize_identity(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [serialize_identity(item) for item in value]
    return _IdentityEncoder().encode_value(value)


def snapshot_source(definition: Any) -> None:
    """Read a class's source now, since its file may be edited while this process runs."""
    if not _is_built_in(definition):
        read_source(definition)


class _IdentityEncoder:
    """Encodes an object graph as JSON values that are equal in every process."""

    def __init__(self) -> None:
        self._visited: dict[int, tuple[int, Any]] = {}  # holds each object, so that ids stay unique

    def encode_code(self, code: Any) -> dict[str, Any]:
        if isinstance(code, partial):
            arguments = self.encode_value([code.args, code.keywords])
            return self.encode_code(code.func) | {"bound": compute_digest(arguments)}
        if inspect.ismethod(code):
            return self.encode_code(code.__func__) | self._hash_attributes(code.__self__)
        if not inspect.isfunction(code) and hasattr(code, "__wrapped__"):  # functools.cache
            return self.encode_code(code.__wrapped__)
        if not (inspect.isroutine(code) or inspect.isclass(code)):
            return self.encode_code(type(code)) | self._hash_attributes(code)
        if _is_built_in(code):
            return {"kind": code.__name__}
        source: Any = read_source(inspect.unwrap(code))
        if inspect.isfunction(code):
            source = [source, self._encode_function(code)]
        elif not source:
            members = getattr(code, "__dict__", {})
            source = self.encode_value(list(filter(inspect.isfunction, members.values())))
        return {"kind": code.__name__, "source": compute_digest(source)}

    def encode_value(self, value: Any) -> Any:
        if isinstance(value, _SCALAR_TYPES):
            return value
        if isinstance(value, set | frozenset):  # their order differs between processes
            return sorted(map(str, value))
        if isinstance(value, tuple):
            return list(map(self.encode_value, value))
        if isinstance(value, Path):
            return str(value)
        if id(value) in self._visited:
            return {"reference": self._visited[id(value)][0]}
        self._visited[id(value)] = (len(self._visited), value)
        return self._encode_object(value)

    def _encode_object(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self.encode_value, value))
        if isinstance(value, Mapping):
            return self.encode_value(list(value.items()))
        if inspect.ismodule(value):
            return value.__name__
        if isinstance(value, BaseModel) and hasattr(value, "get_identity"):
            return value.get_identity()
        if callable(value):
            return self.encode_code(value)
        if isinstance(value, re.Pattern):  # its repr is truncated, as an array's is
            return [value.pattern if isinstance(value.pattern, str) else str(value), value.flags]
        if hasattr(value, "to_numpy") or hasattr(value, "tolist"):
            array = value if hasattr(value, "tolist") else value.to_numpy()
            return compute_digest(str(array.tolist()))
        type_name = type(value).__name__
        if is_dataclass(value):
            return self.encode_value([type_name, [getattr(value, f.name) for f in fields(value)]])
        if isinstance(value, BaseModel | SimpleNamespace):
            return [type_name, self.encode_value(vars(value))]
        if not _is_library_class(type(value)):
            return self.encode_code(value)
        if _MEMORY_ADDRESS.search(repr(value)):
            return [type_name, self.encode_value(_get_public_options(value))]
        return str(value)

    def _encode_function(self, function: FunctionType) -> list[Any]:
        """Encode what tells `function` from other functions of the same file."""
        closure = {}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # not assigned yet
                closure[name] = cell.cell_contents
        values = [function.__defaults__, function.__kwdefaults__, closure]
        if position := locate_function(function):
            return self.encode_value([position, *values])
        code = function.__code__
        if not Path(code.co_filename).is_file():  # so no source covers the globals that it reads
            names = sorted(_find_names(code) & function.__globals__.keys())
            values.append({name: function.__globals__[name] for name in names})
        return [str(_get_bytecode(code)), self.encode_value(values)]

    def _hash_attributes(self, instance: Any) -> dict[str, str]:
        slots = [name for name in getattr(instance, "__slots__", ()) if name != "__weakref__"]
        attributes = {name: getattr(instance, name, None) for name in slots}
        attributes |= getattr(instance, "__dict__", {})
        return {"state": compute_digest(self.encode_value(attributes))}


def _is_built_in(definition: Any) -> bool:
    return str(getattr(definition, "__module__", "")).startswith("acing_cli.")


def _is_library_class(cls: type) -> bool:
    path = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return _is_built_in(cls) or (
        is_library_path(Path(path)) if path else cls.__module__ != "__main__"
    )


def _get_public_options(instance: Any) -> dict[str, Any]:
    """Return a library object's public scalars; the rest may be connections or caches."""
    return {
        name: value
        for name, value in getattr(instance, "__dict__", {}).items()
        if isinstance(value, _SCALAR_TYPES)
        and not name.startswith("_")
        and not _CREDENTIAL_NAME.search(name)
    }


def _find_names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*map(_find_names, filter(inspect.iscode, code.co_consts)))


def _get_bytecode(code: CodeType) -> list[Any]:
    constants = [sorted(map(str, c)) if isinstance(c, frozenset) else c for c in code.co_consts]
    constants = [_get_bytecode(c) if inspect.iscode(c) else c for c in constants]
    return [code.co_code, code.co_names, constants]
