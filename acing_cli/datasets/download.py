"""Benchmark files: fetched on demand, verified by their hashes, and kept in the cache."""

import hashlib
import time
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from acing_cli.core.errors import AcingError, MissingFilesError
from acing_cli.core.files import write_atomically

UPSTREAM_URL = "https://raw.githubusercontent.com"
MAX_DOWNLOAD_BYTES = 100_000_000
TIMEOUT_SECONDS = 15
RETRY_DELAY_SECONDS = 300

# By location, after a timeout. Otherwise each cell of a sweep without internet would wait again.
_next_attempt_times: dict[str, float] = {}


@dataclass(frozen=True)
class DataSource:
    """A base URL or a directory, laid out as OWNER/REPOSITORY/COMMIT/PATH."""

    location: str = UPSTREAM_URL
    cache_dir: Path | None = None

    @property
    def is_remote(self) -> bool:
        """Whether `location` is a URL."""
        return self.location.startswith(("http://", "https://"))

    def fetch_file(self, path: str, sha256: str) -> bytes:
        """Return the content of `path`, which must have the hash `sha256`."""
        cache_path = self.cache_dir / "data" / sha256 if self.cache_dir and self.is_remote else None
        if cache_path and cache_path.is_file():
            content = cache_path.read_bytes()
            if hashlib.sha256(content).hexdigest() == sha256:
                return content
        address = f"{self.location.rstrip('/')}/{path}"
        content = self._read_address(address)
        if hashlib.sha256(content).hexdigest() != sha256:
            raise AcingError(f"{address} is not the pinned file: its SHA-256 should be {sha256}.")
        if cache_path:
            write_atomically(cache_path, content)
        return content

    def _read_address(self, address: str) -> bytes:
        try:
            if time.monotonic() < _next_attempt_times.get(self.location, 0):
                raise TimeoutError("timed out")
            with (
                urlopen(address, timeout=TIMEOUT_SECONDS)
                if self.is_remote
                else Path(address).expanduser().open("rb") as file
            ):
                return file.read(MAX_DOWNLOAD_BYTES)
        except (OSError, HTTPException) as error:
            if isinstance(getattr(error, "reason", None), TimeoutError):
                _next_attempt_times[self.location] = time.monotonic() + RETRY_DELAY_SECONDS
            raise (MissingFilesError if self.is_remote else AcingError)(
                f"Cannot read {address} ({getattr(error, 'strerror', None) or error}). "
                "data_source or ACING_DATA_SOURCE can name another base URL or directory."
            ) from None
