import os
from pathlib import Path

import pytest
from server import Server

# Downloaded models stay where they are when a test moves the reply cache.
_CACHE_HOME = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
os.environ.setdefault("HF_HOME", str(_CACHE_HOME / "huggingface"))
if "PYTEST_XDIST_WORKER" in os.environ:  # one core for each worker
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ.setdefault("MPLCONFIGDIR", str(_CACHE_HOME / "matplotlib"))


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    """Hide the developer's keys, accounts, cache and working directory from every test."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "WANDB_")) or name == "HYDRA_FULL_ERROR":
            monkeypatch.delenv(name)
    for name in ("XDG_CACHE_HOME", "NETRC", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home" / name.lower()))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server():
    with Server() as running_server:
        yield running_server
