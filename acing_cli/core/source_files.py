"""The source text of user code: its file, and the user's files that it imports."""

import ast
import inspect
import site
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from acing_cli.core.hashing import compute_digest


@cache
def read_source(definition: Any) -> str:
    """Return the source of a class's or function's module, and digests of the files it imports.

    Imports of installed libraries are not followed. Code that has no file gives "". The first
    value is kept, since the files may be edited while this process runs.
    """
    with suppress(OSError, TypeError):
        text = inspect.getsource(inspect.getmodule(definition) or definition)
        path = Path(inspect.getfile(definition))
        depth = definition.__module__.count(".") + (path.stem == "__init__")
        root = path.parents[min(depth, len(path.parents) - 1)]
        paths = [path] if path.is_file() and not is_library_path(path) else []
        for importer in paths:  # breadth-first: the list grows
            imported = dict.fromkeys(_find_imported_files(importer, root))
            paths += [other for other in imported if other not in paths]
        return text + "".join(compute_digest(other.read_bytes().hex()) for other in paths[1:])
    return ""


@cache
def locate_function(function: FunctionType) -> tuple[str, int, int] | None:
    """Return the qualified name, the line, and the index among equal names on that line.

    None means that the function has no source file, or that the file no longer compiles to it.
    """
    code = function.__code__
    with suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        source = Path(code.co_filename).read_bytes()
        module = compile(source, code.co_filename, "exec", dont_inherit=True)
        position = (code.co_qualname, code.co_firstlineno)
        siblings = [c for c in _walk_code(module) if (c.co_qualname, c.co_firstlineno) == position]
        return *position, siblings.index(code)
    return None


def is_library_path(path: Path) -> bool:
    """Return whether `path` belongs to the standard library or an installed package."""
    roots = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return any(map(path.is_relative_to, roots))


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _walk_code(constant)


def _find_imported_files(path: Path, root: Path) -> Iterator[Path]:
    """Yield the files under `root` that `path` imports, at any level of nesting."""
    with suppress(SyntaxError):  # possible in a file that was never imported
        for node in ast.walk(ast.parse(path.read_bytes())):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            level = getattr(node, "level", 0)
            package = getattr(node, "module", None) or ""
            for alias in node.names:
                directory = path.parents[level - 1] if level else root
                names = f"{package}.{alias.name}".strip(".").split(".")
                for name in names if names[0] != "acing_cli" else ():
                    paths = [directory / f"{name}.py", directory / name / "__init__.py"]
                    yield from filter(Path.is_file, paths)
                    directory /= name
