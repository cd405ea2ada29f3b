from collections import OrderedDict

import httpx2
import huggingface_hub
import pytest
import torch
import transformers
from support import SMALL_BLACK_BOX, SMALL_DECODER

from acing_cli import AcingError, LocalBlackBox, LocalDecoder
from acing_cli.models import hub
from acing_cli.models.local import loading, memory, metadata, placement

pytestmark = pytest.mark.slow


@pytest.fixture
def empty_registry(monkeypatch):
    monkeypatch.setattr(loading, "_models", OrderedDict())


@pytest.mark.parametrize("name", ["lmsys/vicuna-13b-v1.3", SMALL_DECODER])
def test_a_model_that_cannot_fit_is_refused_before_it_loads(name, empty_registry, monkeypatch):
    monkeypatch.setattr(memory, "get_free_bytes", lambda device: 2**27)
    monkeypatch.delattr(transformers.PreTrainedModel, "from_pretrained")
    with pytest.raises(AcingError, match="does not fit this machine"):
        LocalDecoder(model=name).load_model()


def test_a_model_loads_once_and_is_unloaded_only_when_idle(empty_registry, monkeypatch):
    decoder_key = SMALL_DECODER, "cpu", "float32"
    monkeypatch.setattr(hub, "in_use", {SMALL_DECODER, SMALL_BLACK_BOX})
    assert loading.load_model(*decoder_key) is loading.load_model(*decoder_key)
    monkeypatch.setattr(
        memory,
        "get_free_bytes",
        lambda device: 0 if loading.find_loaded_model(*decoder_key) else 2**40,
    )
    with pytest.raises(AcingError, match="does not fit"):
        loading.load_model(SMALL_BLACK_BOX, "cpu", "float32")
    hub.in_use.remove(SMALL_DECODER)
    assert loading.load_model(SMALL_BLACK_BOX, "cpu", "float32").model.config.model_type == "t5"
    assert not loading.find_loaded_model(*decoder_key)


def test_a_decoder_must_be_causal():
    with pytest.raises(AcingError, match="must be a causal model"):
        LocalDecoder(model=SMALL_BLACK_BOX).check_ready("decoder")


def test_limits_and_dtypes_follow_the_architecture(tmp_path):
    for config in (transformers.BartConfig, transformers.Gemma3Config, transformers.OlmoeConfig):
        config().save_pretrained(tmp_path / config.model_type)
    metadata.check_context_length(str(tmp_path / "bart"), 1000, 256)
    with pytest.raises(AcingError, match="reads at most"):
        metadata.check_context_length(str(tmp_path / "gemma3"), 10**6)
    assert placement.choose_placement(str(tmp_path / "olmoe"), "cpu", "auto").dtype != torch.int8
    transformers.MambaConfig().save_pretrained(tmp_path / "mamba")
    with pytest.raises(AcingError, match="only through a server"):
        LocalBlackBox(model=str(tmp_path / "mamba")).check_ready("black_box")


@pytest.mark.parametrize(
    ("membership", "directory", "file_name", "unlimited"),
    [
        ("0::/slurm/job_7/step_0", "slurm/job_7", "memory.max", "max"),
        (
            "5:cpu:/\n4:memory:/slurm/job_7/step_0",
            "memory/slurm/job_7",
            "memory.limit_in_bytes",
            2**63,
        ),
    ],
)
def test_a_slurm_jobs_memory_limit_counts(
    membership, directory, file_name, unlimited, tmp_path, monkeypatch
):
    (tmp_path / directory / "step_0").mkdir(parents=True)
    (tmp_path / directory / file_name).write_text("123456\n")
    (tmp_path / directory / "step_0" / file_name).write_text(f"{unlimited}\n")
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    monkeypatch.setattr(memory, "CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    assert memory.get_free_bytes("cpu") == memory.get_total_bytes() == 123456


def test_an_interrupted_download_is_a_one_line_error(monkeypatch):
    def drop_connection(*arguments, **options):
        raise httpx2.RemoteProtocolError("peer closed connection")

    hub.ModelFiles(SMALL_DECODER, "none").download()
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", drop_connection)
    monkeypatch.setattr(hub, "_query_hub", lambda name: ["config.json"])
    with pytest.raises(AcingError, match=f"{SMALL_DECODER}: peer closed connection"):
        hub.ModelFiles(SMALL_DECODER).download()
