"""scripts/landscape: recording, locality, replay and report."""

import importlib
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from support import ROOT

from acing_cli.testing.synthetic import (
    SyntheticBlackBox,
    SyntheticDecoder,
    build_synthetic_run,
    compute_true_rewards,
)

MODULE_NAMES = ("design", "recording", "record", "recorded_models", "locality", "replay", "report")


@pytest.fixture
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts" / "landscape")
    for name in MODULE_NAMES:  # other script directories may have modules of these names
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield SimpleNamespace(**{name: importlib.import_module(name) for name in MODULE_NAMES})
    for name in MODULE_NAMES:
        del sys.modules[name]


@pytest.fixture
def recording_path(scripts, tmp_path):
    """Instruction 1 has the best validation mean, and 2 the best worst group."""
    instructions = ["Wrong.", "Biased.", "Balanced.", ""]
    validation = ["0" * 20, "1" * 13 + "0" * 7, "1111110000" * 2, "0" * 20]
    path = tmp_path / "example.json"
    scripts.recording.Recording(
        latents=np.random.default_rng(0).random((40, 10)).tolist(),
        instructions=instructions * 10,
        groups={"validation": ["a"] * 10 + ["b"] * 10, "test": ["a", "a", "b", "b"]},
        outcomes={
            "validation": dict(zip(instructions, validation, strict=True)),
            "test": {"Biased.": "1110", "Balanced.": "1000"},
        },
    ).write(path)
    return path


def test_latents_are_at_their_step_lengths_inside_the_cube(scripts):
    latents = scripts.design.Design("task", 30, (0.0, 0.2, 0.6)).generate_latents()
    steps = latents.reshape(30, 3, 10)
    distances = np.linalg.norm(steps - steps[:, :1], axis=-1)
    assert distances == pytest.approx(np.tile([0, 0.2, 0.6], (30, 1)), abs=0.003)
    assert 0 <= latents.min() <= latents.max() <= 1


def test_recorder_resumes_without_repeating_work(scripts, tmp_path, monkeypatch):
    run = build_synthetic_run(noisy=True)
    design = scripts.design.Design("synthetic", 5)
    path = tmp_path / "recording.json"

    def record(design):
        recorder = scripts.record.Recorder(run, design, path)
        recorder.record_draws()
        recorder.record_outcomes("validation", 20, recorder.recording.instructions)
        return scripts.recording.Recording.read(path)

    first = record(design)
    extended = record(replace(design, anchor_count=30))
    assert extended.instructions[:5] == first.instructions
    rewards = [compute_true_rewards(text)[0] for text in extended.instructions]
    assert np.corrcoef(rewards, extended.compute_scores("validation"))[0, 1] > 0.5
    monkeypatch.delattr(SyntheticDecoder, "_format_instructions")
    monkeypatch.setattr(SyntheticBlackBox, "generate_replies", None)
    assert record(replace(design, anchor_count=30)) == extended
    with pytest.raises(SystemExit, match="another design"):
        record(replace(design, seed=1))


def test_locality_separates_near_steps_from_far_steps(scripts):
    design = scripts.design.Design("task", 20, (0.0, 0.05, 0.6))
    recording = scripts.recording.Recording(
        instructions=["Right.", "Right.", "Wrong.", "Wrong.", "Wrong.", "Right."] * 10,
        outcomes={"validation": {"Right.": "11", "Wrong.": "00"}},
    )
    near, far = scripts.locality.describe_steps(recording, design)
    assert near[:3] == ["0.05", "1.00 (0.83 to 1.00)", "+1.00 (+1.00 to +1.00)"]
    assert far[:3] == ["0.6", "0.00 (0.00 to 0.17)", "-1.00 (-1.00 to -1.00)"]


def test_projection_seed_moves_latents_and_preserves_distances(scripts):
    latents = np.random.default_rng(0).random((6, 10))
    first, second = (scripts.recorded_models.transform_latents(latents, seed) for seed in (1, 2))
    assert pdist(first) == pytest.approx(pdist(latents))
    assert not np.allclose(first, second)


@pytest.mark.parametrize(("optimizer", "expected_index"), [("random", 1), ("dro_instructzero", 2)])
def test_replay_selects_by_the_recorded_outcomes_and_groups(
    scripts, recording_path, optimizer, expected_index
):
    replay = scripts.replay.replay_optimizer(recording_path, optimizer, seed=0, query_count=3)
    assert sorted(replay.scored_indices) == [0, 1, 2]
    assert replay.winner_index == expected_index


def test_replay_appends_only_missing_runs(scripts, recording_path, tmp_path):
    replay_path = tmp_path / "replays.jsonl"
    for seed_count in (1, 2):
        comparison = scripts.design.Comparison("example", "random", "random", 3, seed_count)
        scripts.replay.replay_missing_runs([comparison], tmp_path, replay_path)
    assert [replay.seed for replay in scripts.recording.read_replays(replay_path)] == [0, 1]


def test_report_pairs_runs_by_seed_and_uses_test_outcomes(scripts, recording_path):
    recording = scripts.recording.Recording.read(recording_path)
    comparison = scripts.design.Comparison("example", "acing", "random", 2, 3)
    winners = [("acing", 0, 1), ("acing", 1, 1), ("acing", 2, 2)]
    winners += [("random", 2, 2), ("random", 1, 2), ("random", 0, 1)]
    replays = [
        scripts.recording.Replay("example", optimizer, seed, 2, 2, 1, index, [0, index])
        for optimizer, seed, index in winners
    ]
    test, worst_group, later = scripts.report.describe_comparison(comparison, recording, replays)
    assert test == ["test", "0.583", "0.417", "+0.167 (-0.550 to +0.884)"]
    assert worst_group[:3] == ["worst group", "0.333", "0.167"]
    assert later[:3] == ["later queries", "0.633", "0.617"]
    with pytest.raises(SystemExit, match=r"Run replay\.py"):
        scripts.report.describe_comparison(comparison, recording, replays[1:])
    with pytest.raises(SystemExit, match=r"Run record\.py"):
        scripts.report.compute_measures(recording, replace(replays[0], winner_index=0))


@pytest.mark.parametrize("optimizer", ["random", "acing"])
def test_committed_recording_can_be_replayed(scripts, optimizer):
    path = scripts.recording.RECORDING_DIRECTORY / "larger_animal.json"
    replay = scripts.replay.replay_optimizer(path, optimizer, seed=0, query_count=6)
    scores = scripts.recording.Recording.read(path).compute_scores("validation")
    assert scores[replay.winner_index] == scores[replay.scored_indices].max() > 0


def test_documented_tables_match_the_committed_recordings(scripts, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["script"])
    scripts.locality.main()
    scripts.report.main()
    page = (ROOT / "docs" / "landscape.md").read_text()
    assert [line for line in capsys.readouterr().out.splitlines() if line not in page] == []
