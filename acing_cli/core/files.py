"""Reading the user's text files, and atomic writes of private files."""

import os
import stat
import uuid
from contextlib import suppress
from pathlib import Path

from acing_cli.core.errors import AcingError

MAX_TEXT_FILE_BYTES = 1_000_000

# The shipped configuration is inside an installed package, and beside the package in a checkout.
_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
CONFIG_DIRECTORY = _PACKAGE_DIRECTORY / "conf"
if not CONFIG_DIRECTORY.is_dir():
    CONFIG_DIRECTORY = _PACKAGE_DIRECTORY.parent / "conf"


def read_text(path: Path, key: str) -> str:
    """Return the stripped text of a UTF-8 file. Errors name the setting `key`."""
    try:
        if path.stat().st_size > MAX_TEXT_FILE_BYTES:
            raise AcingError(f"{key}: {path} is over the limit of {MAX_TEXT_FILE_BYTES:,} bytes.")
        return path.read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise AcingError(f"{key}: cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise AcingError(f"{key}: {path} is not UTF-8 text; save it as UTF-8.") from None


def write_atomically(path: Path, content: bytes) -> None:
    """Write a private file through a rename, which is atomic on network file systems too.

    Missing parent directories are created with `create_private_directory`.
    """
    create_private_directory(path.parent)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        descriptor = os.open(temporary_path, flags, get_private_file_mode(path.parent))
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        temporary_path.replace(path)
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise


def create_private_directory(path: Path) -> None:
    """Create `path` and its missing parents, accessible only to the user or a sharing group.

    Existing directories keep their permissions.
    """
    if not path.is_dir():
        if not path.parent.exists():
            create_private_directory(path.parent)
        path.mkdir(0o770 if _is_shared_with_group(path.parent) else 0o700, exist_ok=True)


def get_private_file_mode(directory: Path) -> int:
    """Return the mode, before the umask, of a new file in `directory` that holds user data."""
    return 0o660 if _is_shared_with_group(directory) else 0o600


def _is_shared_with_group(directory: Path) -> bool:
    """Whether `directory` is set up for a group: setgid and group-writable, or a default ACL."""
    mode = directory.stat().st_mode
    if mode & stat.S_ISGID and mode & stat.S_IWGRP:
        return True
    with suppress(OSError, AttributeError):  # extended attributes exist only on some systems
        return "system.posix_acl_default" in os.listxattr(directory)
    return False
