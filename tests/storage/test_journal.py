import errno
import fcntl
import os
import random
import stat
from pathlib import Path

import pytest
from inference.helpers import echo_row, get_texts, list_echoes, open_client
from server import Server
from support import build_remote_run, get_deterministic_fields

from acing_cli import AcingError, Fixed
from acing_cli.storage.cache import Cache
from acing_cli.storage.journal import open_journal, read_identity

RUN = Path("run")
JOURNAL = RUN / "journal.jsonl"


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("seed", range(12))
def test_damage_loses_only_the_damaged_records_and_no_paid_attempt(seed):
    rng = random.Random(seed)
    with Server(echo_row) as server:
        with open_client(server, RUN, model={"concurrency": 4}) as client:
            get_texts(client, range(30))
        content = JOURNAL.read_bytes()
        size = rng.randint(1, 2000)
        start = len(content) - size - rng.choice([0, rng.randint(1, 3000)])
        filler = rng.choice([b"\0", b"\0", b"\xff"]) if start + size < len(content) else b"\0"
        JOURNAL.write_bytes(content[:start] + filler * size + content[start + size :])
        first = content.rfind(b"\n", 0, start) + 1
        last = content.find(b"\n", start + size) % len(content)
        damaged_reply_count = content[first:last].count(b'"kind": "reply"')
        paid_counts = []
        for _ in range(2):
            with open_client(server, RUN) as client:
                assert get_texts(client, range(30)) == list_echoes(range(30))
                paid_counts.append(client.account.paid.requests)
        assert server.requests <= 30 + damaged_reply_count
        assert server.requests <= paid_counts[0] == paid_counts[1] <= server.requests + 8


def test_a_run_with_nul_bytes_near_the_end_of_its_journal_resumes(server):
    run = build_remote_run(server, RUN, optimizer=Fixed())
    expected = get_deterministic_fields(run.execute())
    content = JOURNAL.read_bytes()
    JOURNAL.write_bytes(content[:-3000] + bytes(1000) + content[-2000:])
    (RUN / "result.json").unlink()
    server.bodies.clear()
    assert get_deterministic_fields(run.execute()) == expected
    assert server.requests <= 10


@pytest.mark.parametrize("content", [b'{"note": "mine"}\n', b"\0\0\0\n", b"[1]\n"])
def test_a_foreign_journal_is_refused_and_left_unchanged(content):
    RUN.mkdir()
    JOURNAL.write_bytes(content)
    assert read_identity(RUN) is None
    with pytest.raises(AcingError, match="damaged at line 1"), open_journal(RUN, {}):
        pass
    assert JOURNAL.read_bytes() == content


def test_a_file_system_without_locks_is_named(monkeypatch):
    def fail_to_lock(descriptor, operation):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", fail_to_lock)
    expected_message = r"Cannot lock run/\.lock \(No locks available\)"
    with pytest.raises(AcingError, match=expected_message), open_journal(RUN, {}):
        pass


def test_the_journal_and_the_cache_are_private(server):
    build_remote_run(server, RUN, optimizer=Fixed(), cache_dir="cache").execute()
    paths = [RUN, JOURNAL, Path("cache"), *Path("cache").rglob("*")]
    assert {get_mode(path) for path in paths} == {0o600, 0o700}


def test_an_existing_journal_and_cache_become_private():
    with open_journal(RUN, {}):
        JOURNAL.chmod(0o644)
    Path("cache/v1").mkdir(0o755, parents=True)
    Cache(Path("cache")).check_writable()
    with open_journal(RUN, {}):
        assert (get_mode(JOURNAL), get_mode(Path("cache/v1"))) == (0o600, 0o700)


def test_a_directory_that_is_set_up_for_a_group_stays_shared():
    Path("team").mkdir()
    Path("team").chmod(0o2770)
    previous_umask = os.umask(0o002)
    try:
        cache = Cache(Path("team/cache"))
        cache.check_writable()
        cache.put_value("0123", "reply")
        with open_journal(Path("team/run"), {}):
            pass
    finally:
        os.umask(previous_umask)
    assert {get_mode(path) & 0o777 for path in Path("team").rglob("*")} == {0o660, 0o770}
