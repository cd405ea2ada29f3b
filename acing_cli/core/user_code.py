"""Importing a function that a setting names."""

import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from acing_cli.core.errors import AcingError
from acing_cli.core.hashing import compute_digest

_directories_by_module: dict[str, Path] = {}  # of the modules that user files imported from there


def import_function(reference: str, key: str = "task.metric") -> Callable[..., Any]:
    """Import `path/to/file.py:name` or `package.module:name`; `key` names the setting in errors.

    A file is executed on every call, and can import the modules in its own directory.
    """
    location, _, name = reference.rpartition(":")
    try:
        if location.endswith(".py"):
            return getattr(_execute_file(Path(location).expanduser().resolve()), name)
        return pkgutil.resolve_name(reference)
    except Exception as error:  # user code may raise anything
        raise AcingError(f"{key}: cannot load {reference}: {error!r}.") from None


def _execute_file(path: Path) -> ModuleType:
    """Execute `path` as a module. Two versions of a program each get their own sibling modules."""
    directory = path.parent
    for name, other_directory in list(_directories_by_module.items()):
        if other_directory != directory and _has_module(directory, name):
            sys.modules.pop(name, None)
            del _directories_by_module[name]
    module = ModuleType(f"_acing_user_{compute_digest(str(path))}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(directory) not in sys.path:
        sys.path.append(str(directory))  # for imports inside functions
    known_names = set(sys.modules)
    sys.path.insert(0, str(directory))
    try:
        # A cached .pyc would hide an edit of the same size within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        sys.path.remove(str(directory))
        for name in sys.modules.keys() - known_names:
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            if file.is_relative_to(directory) and _has_module(directory, name):
                _directories_by_module[name] = directory
    return module


def _has_module(directory: Path, name: str) -> bool:
    package = name.partition(".")[0]
    return (directory / f"{package}.py").is_file() or (directory / package).is_dir()
