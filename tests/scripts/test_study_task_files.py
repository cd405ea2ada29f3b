"""scripts/study/task_files.py, against invented source files on a loopback server."""

import hashlib
import importlib.util
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import ROOT

from acing_cli.core.errors import AcingError, MissingFilesError

spec = importlib.util.spec_from_file_location("task_files", ROOT / "scripts/study/task_files.py")
task_files = importlib.util.module_from_spec(spec)
spec.loader.exec_module(task_files)

SUBJ_PATH = f"{task_files.EVOPROMPT_PATH}/subj"
SOURCE_FILES = {
    f"{SUBJ_PATH}/seed5/dev_500.txt": ' a "café" , open \t1\nunused\t0\ndull\t0\n',
    f"{SUBJ_PATH}/seed15/dev_500.txt": "dull\t1\nfine\t0\n",
    f"{SUBJ_PATH}/prompts_pre.txt": "Unused.\nClassify it. \n",
    f"{task_files.CLINC_PATH}/data_full.json": json.dumps(
        {"val": [["skip it", "next_song"], ["unused", "timer"]], "train": [["buy tea", "order"]]}
    ),
    f"{task_files.BANKING77_PATH}/train.csv": 'text,category\r\n"\nPIN, please",change_pin\r\n',
    f"{task_files.BANKING77_PATH}/test.csv": "text,category\r\nToo young?,age_limit\r\n",
}
# By task and file name: the records that the manifest lists, and the expected content.
EXPECTED_FILES = {
    "subj": {
        "train.csv": (
            [("fine", "subjective"), (' a "café" , open ', "objective")],
            'text,label\r\nfine,subjective\r\n" a ""café"" , open ",objective\r\n',
        ),
        "test.csv": ([("dull", "subjective")], "text,label\r\ndull,subjective\r\n"),
        "prompt.txt": ([("Classify it.",)], "Classify it.\n"),
    },
    "clinc_home": {
        "train.csv": ([("buy tea", "order")], "text,label\r\nbuy tea,order\r\n"),
        "test.csv": ([("skip it", "next_song")], "text,label\r\nskip it,next_song\r\n"),
        "prompt.txt": ([], "Classify the user's request. Reply with one of: next_song, order.\n"),
    },
    "banking77": {
        "train.csv": ([("Too young?", "age_limit")], "text,label\r\nToo young?,age_limit\r\n"),
        "test.csv": (
            [("\nPIN, please", "change_pin")],
            'text,label\r\n"\nPIN, please",change_pin\r\n',
        ),
        "prompt.txt": (
            [],
            "Classify the customer's message. Reply with one of: age_limit, change_pin.\n",
        ),
    },
}


class SourceHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        response = self.server.files.get(self.path[1:], 404)
        if isinstance(response, int):
            self.send_error(response)
        else:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(response.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), SourceHandler) as server:
        server.files = dict(SOURCE_FILES)
        server.request_count = 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def manifest_path(tmp_path, monkeypatch):
    manifest = {
        name: {
            file_name: {
                "sha256": hashlib.sha256(content.encode()).hexdigest(),
                "digests": "".join(map(task_files.compute_record_digest, records)),
            }
            for file_name, (records, content) in files.items()
        }
        for name, files in EXPECTED_FILES.items()
    }
    path = tmp_path / "task_files.json"
    path.write_text(json.dumps(manifest))
    monkeypatch.setattr(task_files, "MANIFEST_PATH", path)
    return path


@pytest.mark.usefixtures("manifest_path")
@pytest.mark.parametrize("name", EXPECTED_FILES)
def test_files_are_rebuilt_in_manifest_order(name, server, tmp_path):
    assert task_files.fetch_task(name, tmp_path, server.url) == tmp_path / name
    contents = {path.name: path.read_bytes().decode() for path in (tmp_path / name).iterdir()}
    assert contents == {key: content for key, (_, content) in EXPECTED_FILES[name].items()}


@pytest.mark.usefixtures("manifest_path")
def test_download_is_repeated_only_for_a_modified_file(server, tmp_path):
    path = task_files.fetch_task("clinc_home", tmp_path, server.url) / "test.csv"
    expected = path.read_bytes()
    task_files.fetch_task("clinc_home", tmp_path, server.url)
    assert server.request_count == 1
    path.write_text("modified")
    task_files.fetch_task("clinc_home", tmp_path, server.url)
    assert path.read_bytes() == expected


@pytest.mark.usefixtures("manifest_path")
@pytest.mark.parametrize(
    ("response", "error_type", "message"),
    [
        ("fine\t1\n", AcingError, "1 of 3 records"),
        (404, AcingError, r"seed15/dev_500.txt \(HTTP 404\)"),
        (503, MissingFilesError, "Cannot download .*seed15/dev_500.txt: HTTP Error 503"),
        ("<html>", AcingError, "Cannot parse .*seed15/dev_500.txt"),
    ],
)
def test_unusable_source_writes_nothing(response, error_type, message, server, tmp_path):
    server.files[f"{SUBJ_PATH}/seed15/dev_500.txt"] = response
    with pytest.raises(error_type, match=message):
        task_files.fetch_task("subj", tmp_path, server.url)
    assert not (tmp_path / "subj").exists()


def test_sha256_mismatch_writes_nothing(manifest_path, server, tmp_path):
    manifest = json.loads(manifest_path.read_text())
    manifest["subj"]["prompt.txt"]["sha256"] = "0" * 64
    manifest_path.write_text(json.dumps(manifest))
    with pytest.raises(AcingError, match=r"subj/prompt\.txt has SHA-256"):
        task_files.fetch_task("subj", tmp_path, server.url)
    assert not (tmp_path / "subj").exists()


def test_committed_manifest_has_disjoint_splits_for_every_task():
    manifest = json.loads(task_files.MANIFEST_PATH.read_text())
    assert manifest.keys() == task_files.SOURCES.keys()
    for files in manifest.values():
        digests = task_files.split_digests(
            files["train.csv"]["digests"] + files["test.csv"]["digests"]
        )
        assert len(set(digests)) == len(digests) >= 1200
