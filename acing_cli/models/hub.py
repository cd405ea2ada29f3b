"""A model's files on this machine. Once they are all here, no network request is made."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from acing_cli.core.errors import AcingError, MissingFilesError
from acing_cli.core.text import clip_text

HUB_TIMEOUT_SECONDS = 10
MAX_ETAG_TIMEOUT_SECONDS = 86_400
EMBEDDING_WEIGHT_PATTERN = re.compile(r"(embed_tokens|embed_in|wte|word_embeddings)\.weight$")
_METADATA_PATTERN = re.compile(r"[^/]+\.(json|txt|model|jinja|tiktoken)")
_WEIGHT_PATTERNS = [re.compile(r"model[^/]*\.safetensors"), re.compile(r"pytorch_model[^/]*\.bin")]

in_use: set[str] = set()  # the memory keys of the current run; any other model may be unloaded


@dataclass(frozen=True)
class ModelFiles:
    """The config, the tokenizer and the selected weights of a Hugging Face model or directory."""

    name: str
    weights: Literal["none", "embeddings", "all"] = "all"

    def check_available(self) -> None:
        """Raise unless the files are here or can be downloaded. No weights are downloaded."""
        if not self._is_directory and self._has_missing_files():
            self._list_remote_files()

    def download(self) -> Path:
        """Download the missing files, and return their directory."""
        import httpx2
        from huggingface_hub import constants, snapshot_download

        if self._is_directory:
            return Path(self.name).expanduser()
        if self._has_missing_files():
            self._list_remote_files()
            # Some mirrors ask for a timeout of decades, which overflows in httpcore2 2.19.
            etag_timeout = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_ETAG_TIMEOUT_SECONDS)
            constants.HF_HUB_ETAG_TIMEOUT = etag_timeout
            try:
                # All of them, in case the model has had a new commit since the last download.
                snapshot_download(self.name, allow_patterns=self._list_required_files())
            except (OSError, httpx2.HTTPError) as error:
                raise build_load_error(self.name, error) from None
        if not (config_path := _find_cached_file(self.name, "config.json")):
            raise AcingError(f"Cannot load the model {self.name}: it has no config.json.")
        return config_path.parent

    def list_weight_files(self) -> list[str]:
        """File names in one format only, since many models are published in several."""
        names = self._list_files()
        by_format = (list(filter(pattern.fullmatch, names)) for pattern in _WEIGHT_PATTERNS)
        weight_files = next(filter(None, by_format), [])
        if self.weights == "embeddings" and len(weight_files) > 1:
            stem = "pytorch_model.bin" if weight_files[0].endswith(".bin") else "model.safetensors"
            index_path = ModelFiles(self.name, "none").download() / f"{stem}.index.json"
            shards = json.loads(index_path.read_bytes())["weight_map"]
            return sorted({shards[key] for key in shards if EMBEDDING_WEIGHT_PATTERN.search(key)})
        return [] if self.weights == "none" else weight_files

    @property
    def _is_directory(self) -> bool:
        return Path(self.name).expanduser().is_dir()

    def _has_missing_files(self) -> bool:
        return not all(_find_cached_file(self.name, file) for file in self._list_required_files())

    def _list_required_files(self) -> list[str]:
        return [*filter(_METADATA_PATTERN.fullmatch, self._list_files()), *self.list_weight_files()]

    def _list_files(self) -> list[str]:
        from huggingface_hub import get_cached_repo_tree
        from huggingface_hub.errors import CachedRepoTreeNotFoundError

        if self._is_directory:
            return _list_directory(Path(self.name).expanduser())
        with suppress(CachedRepoTreeNotFoundError, ValueError):
            return [file.path for file in get_cached_repo_tree(self.name)]
        is_offline = isinstance(_query_hub(self.name), AcingError)
        if is_offline and (config_path := _find_cached_file(self.name, "config.json")):
            return _list_directory(config_path.parent)  # a copied cache has no listing
        return self._list_remote_files()

    def _list_remote_files(self) -> list[str]:
        if isinstance(response := _query_hub(self.name), AcingError):
            raise response
        return response


def build_load_error(name: str, cause: Exception) -> AcingError:
    """A one-line error for a model that a library failed to download or load."""
    description = clip_text(" ".join(str(cause).split()), 240) or type(cause).__name__
    return AcingError(f"Cannot load the model {name}: {description}")


@cache
def _query_hub(name: str) -> list[str] | AcingError:
    """One short attempt: a download's own retries take minutes on a node without internet."""
    import httpx2
    from huggingface_hub import model_info
    from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

    try:
        files = model_info(name, timeout=HUB_TIMEOUT_SECONDS).siblings
    except (httpx2.TransportError, OfflineModeIsEnabled):
        return MissingFilesError(
            f"The model {name} is not downloaded, and its hub cannot be reached."
        )
    except (HfHubHTTPError, ValueError) as error:
        return build_load_error(name, error)
    return [file.rfilename for file in files or ()]


def _find_cached_file(name: str, file: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # `name` is not a valid model name
        if isinstance(path := try_to_load_from_cache(name, file), str):
            return Path(path)
    return None


def _list_directory(directory: Path) -> list[str]:
    return sorted(path.name for path in directory.iterdir())
