"""The study of scripts/study: its request counter, its methods and its report."""

import importlib
import json
import re

import pytest
from support import ROOT

from acing_cli.models.base import Reply
from acing_cli.prompts.prompt import Prompt

STUDY_DIRECTORY = ROOT / "scripts" / "study"
LABEL_BY_TOPIC = {"invoice": "billing", "parcel": "shipping", "damage": "returns"}
REQUEST_BUDGET = 200
TEST_SIZE = 30


@pytest.fixture
def import_script(monkeypatch):
    monkeypatch.syspath_prepend(STUDY_DIRECTORY)
    return importlib.import_module


class ScriptedModels:
    """A black box that is right if an earlier turn or the instruction names the label."""

    def __init__(self):
        self.search_chats = []
        self.proposal_seeds = []

    def generate_answers(self, chats):
        replies = []
        for chat in chats:
            text = "\n".join(message["content"] for message in chat)
            split, topic = re.findall(r"(train|test) ticket \d+ about (\w+)", text)[-1]
            if split == "train":
                self.search_chats.append(json.dumps(chat))
            label = LABEL_BY_TOPIC[topic]
            replies.append(Reply(label if label in text else "unsure", "stop", 10, 1, "scripted"))
        return replies

    def generate_proposals(self, chats, seeds):
        self.proposal_seeds += seeds
        texts = [f"Choose billing, shipping or returns ({seed})." for seed in seeds]
        return [Reply(text, "stop", 100, 1, "scripted") for text in texts]


def write_task(directory):
    directory.mkdir()
    (directory / "prompt.txt").write_text("Name the team.")
    for split in ("train", "test"):
        topics = list(LABEL_BY_TOPIC) * 60
        rows = [f"{split} ticket {n} about {t},{LABEL_BY_TOPIC[t]}" for n, t in enumerate(topics)]
        (directory / f"{split}.csv").write_text("\n".join(["text,label", *rows]))


@pytest.mark.parametrize(
    "method",
    ["race", *(pytest.param(peer, marks=pytest.mark.slow) for peer in ("gepa", "capo", "miprov2"))],
)
def test_every_request_of_a_search_is_counted_within_the_budget(method, import_script, tmp_path):
    environments = ROOT / ".venv-peers"
    if method != "race" and not (environments / method).exists():
        pytest.skip("`make install-peers` creates the peers' environments")
    cells, design = import_script("cells"), import_script("design")
    write_task(tmp_path / "tickets")
    models = ScriptedModels()
    rows = cells.run_cell(
        design.Cell("tickets", 0, method),
        design.Design(request_budget=REQUEST_BUDGET, test_size=TEST_SIZE),
        models,
        cells.Directories(tmp_path, environments, tmp_path),
    )
    scoring_count, proposal_count = len(models.search_chats), len(models.proposal_seeds)
    assert [row["checkpoint"] for row in rows] == [50, 100, 200]
    assert rows[-1]["test_score"] == 1
    assert 0 < rows[-1]["total_requests"] == scoring_count + proposal_count <= REQUEST_BUDGET
    assert rows[-1]["total_input_tokens"] == 10 * scoring_count + 100 * proposal_count
    assert len(set(models.proposal_seeds)) == proposal_count


def test_a_checkpoint_gets_no_prompt_that_needed_more_requests(import_script):
    module = import_script("request_counter")
    initial, improved = Prompt.from_text("initial"), Prompt.from_text("improved")
    counter = module.RequestCounter(ScriptedModels(), 3, 0, initial)
    chats = [[{"role": "user", "content": f"train ticket {n} about parcel"}] for n in range(4)]
    counter.request_answers([chats[0], chats[1], chats[0]])
    counter.request_answers([chats[1]])
    counter.record_best(improved)
    assert [counter.get_best(1), counter.get_best(2)] == [initial, improved]
    with pytest.raises(module.BudgetExhaustedError):
        counter.request_answers(chats)


def test_the_report_pairs_cells_and_omits_an_incomplete_pair(import_script, tmp_path):
    columns = ["total_requests", "total_proposals", "total_input_tokens", "request_tokens"]
    common = dict.fromkeys([*columns, "demonstrations"], 1) | {"task": "a", "checkpoint": 400}
    scores = {"race": [0.5, 0.8, 0.0], "gepa": [0.4, 0.5]}
    rows = [
        common | {"method": method, "seed": seed, "test_score": score}
        for method in scores
        for seed, score in enumerate(scores[method])
    ]
    text = import_script("study_report").write_report(rows, tmp_path)
    assert "0.650" in text
    assert "+0.200 (-1.071 to +1.471)" in text  # 0.2 ± 12.706 · 0.1


def test_the_committed_report_follows_from_the_committed_cells(import_script, tmp_path):
    rows = import_script("study").read_rows(STUDY_DIRECTORY / "results" / "cells.csv")
    import_script("study_report").write_report(rows, tmp_path)
    expected = (STUDY_DIRECTORY / "results" / "report.md").read_text()
    assert (tmp_path / "report.md").read_text() == expected
