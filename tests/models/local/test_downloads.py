import json
import os
import socket
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from support import SHARED_DATA, SMALL_BLACK_BOX, needs_benchmark_files, read_results, run_acing

from acing_cli.models.hub import ModelFiles


@pytest.fixture
def closed_port_url():
    """The address of a port of our own that refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{closed.getsockname()[1]}"


def test_an_offline_run_names_all_that_is_missing_in_one_line(closed_port_url, tmp_path):
    offline = os.environ | {"HF_HOME": str(tmp_path / "empty"), "HF_ENDPOINT": closed_port_url}
    process = run_acing("task=antonyms", f"data_source={closed_port_url}", env=offline)
    assert len(process.stderr.splitlines()) == 1
    for words in ("antonyms.json", "SmolLM2-1.7B-Instruct", "flan-t5-base", "fetch=true"):
        assert words in process.stderr


@pytest.mark.slow
@needs_benchmark_files
def test_after_one_fetch_a_sweep_runs_without_a_network(closed_port_url, tmp_path):
    files = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=SHARED_DATA)
    )
    Thread(target=files.serve_forever, daemon=True).start()
    sweep = ["-m", "task=antonyms,rhymes", "optimizer=human", "task.test_size=5", "tracker=none"]
    sweep += [
        f"black_box.model={SMALL_BLACK_BOX}",
        f"data_source=http://127.0.0.1:{files.server_port}",
    ]
    online = os.environ | {"HF_HOME": str(tmp_path / "models"), "HF_HUB_ETAG_TIMEOUT": str(10**9)}
    fetched = run_acing(*sweep, "fetch=true", env=online | {"PYTHONPROFILEIMPORTTIME": "1"})
    files.shutdown()
    files.server_close()
    assert fetched.returncode == 0, fetched.stderr[-2000:]
    assert SMALL_BLACK_BOX in fetched.stdout
    assert " torch\n" not in fetched.stderr
    assert not read_results(tmp_path)
    assert run_acing(*sweep, env=online | {"HF_ENDPOINT": closed_port_url}).returncode == 0
    assert len(read_results("outputs")) == 2


def test_weights_come_in_one_format_and_a_server_client_takes_one_shard(tmp_path):
    shards = ["pytorch_model-1-of-2.bin", "pytorch_model-2-of-2.bin"]
    for name in ("config.json", "tf_model.h5", "training_args.bin", *shards):
        (tmp_path / name).touch()
    index = {"weight_map": {"lm_head.weight": shards[0], "m.embed_tokens.weight": shards[1]}}
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    assert ModelFiles(str(tmp_path)).list_weight_files() == shards
    assert ModelFiles(str(tmp_path), "embeddings").list_weight_files() == shards[1:]
    (tmp_path / "model.safetensors").touch()
    assert ModelFiles(str(tmp_path)).list_weight_files() == ["model.safetensors"]
