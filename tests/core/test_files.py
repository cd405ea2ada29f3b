import os
import stat

import pytest

from acing_cli.core.files import write_atomically


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode) & 0o777


@pytest.fixture(autouse=True)
def permissive_umask():
    previous = os.umask(0o002)
    yield
    os.umask(previous)


@pytest.mark.parametrize(
    ("parent_mode", "expected_modes"),
    [
        (0o755, [0o700, 0o700, 0o600]),
        (0o775, [0o700, 0o700, 0o600]),
        (0o2775, [0o770, 0o770, 0o660]),
    ],
)
def test_files_are_private_unless_the_parent_is_set_up_for_a_group(
    parent_mode, expected_modes, tmp_path
):
    tmp_path.chmod(parent_mode)
    path = tmp_path / "a" / "b" / "file"
    write_atomically(path, b"rows")
    assert [get_mode(p) for p in (path.parents[1], path.parent, path)] == expected_modes
    assert get_mode(tmp_path) == parent_mode & 0o777
    assert list(path.parent.iterdir()) == [path]
