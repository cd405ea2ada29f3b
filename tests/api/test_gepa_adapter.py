import re
import threading
from functools import partial
from types import SimpleNamespace

import pytest
from api.helpers import WORDS, propose_from_feedback

from acing_cli import AcingError, Budget, Fixed, optimize

GEPA_ABSENT = "gepa has no build for Python 3.15"

optimize_adapter = partial(optimize, budget=Budget(queries=6), show=None)


class LengthAdapter:
    """Scores a word by its length, without gepa. It records its batches in class attributes."""

    batches = []  # noqa: RUF012
    lock = threading.Lock()

    def __init__(self, failing_word=None):
        self.failing_word = failing_word

    def evaluate(self, batch, candidate, capture_traces=False):
        assert self.lock.acquire(blocking=False), "two calls overlap"
        try:
            self.batches.append(batch)
            if any(item.word == self.failing_word for item in batch):
                raise KeyError(self.failing_word)
            words = [item.word for item in batch]
            return SimpleNamespace(outputs=words, scores=list(map(len, words)), trajectories=words)
        finally:
            self.lock.release()

    def make_reflective_dataset(self, candidate, evaluation, components):
        return {components[0]: [{"Feedback": f"Saw {word}."} for word in evaluation.trajectories]}


@pytest.fixture
def score_words():
    LengthAdapter.batches.clear()
    items = [SimpleNamespace(word=word) for word in WORDS]
    return partial(optimize_adapter, prompts={"a": "Go."}, train=items, optimizer=Fixed())


def answer_in_capitals(messages):
    system, user = (message["content"] for message in messages)
    return user.upper() if "capitals" in system else user


def build_rag_adapter(model):
    rag = pytest.importorskip("gepa.adapters.generic_rag_adapter", reason=GEPA_ABSENT)

    class WordStore(rag.VectorStoreInterface):
        def similarity_search(self, query, k=5, filters=None):
            word = query.split()[-1]
            return [{"content": f"The code is {word[::-1]}", "metadata": {"doc_id": word}}]

        def vector_search(self, query_vector, k=5, filters=None):
            raise NotImplementedError

        def get_collection_info(self):
            return {}

    return rag.GenericRAGAdapter(WordStore(), model)


def answer_from_context(messages):
    system, user = (message["content"] for message in messages)
    return re.search(r"The code is (\w+)", user)[1] if "Quote the code" in system else "Unknown."


def test_gepas_default_adapter_runs_unchanged():
    module = pytest.importorskip(
        "gepa.adapters.default_adapter.default_adapter", reason=GEPA_ABSENT
    )
    rows = [{"input": w, "answer": w.upper(), "additional_context": {"hint": "H7"}} for w in WORDS]
    result = optimize_adapter(
        adapter=module.DefaultAdapter(model=answer_in_capitals),
        prompts={"system_prompt": "Repeat the word."},
        train=rows,
        proposer=lambda request: propose_from_feedback(request, {"hint: H7": "Use capitals."}),
    )
    assert (result.verdict, result["baseline"]["score"], result["test"]["score"]) == (
        "better",
        0,
        1,
    )
    assert "Use capitals." in result.best_prompts["system_prompt"]
    assert all(row["reply"] == row["baseline_reply"].upper() for row in result["test_examples"])


def test_gepas_rag_adapter_runs_unchanged_and_gives_the_scores_that_it_gives_gepa():
    adapter = build_rag_adapter(answer_from_context)
    rows = [
        {"query": f"Code of {word}", "ground_truth_answer": word[::-1], "relevant_doc_ids": [word]}
        for word in WORDS
    ]
    rules = {"Answer generation needs improvement": "Quote the code."}
    arguments = {
        "prompts": {"answer_generation": "Answer the query."},
        "train": rows[:60],
        "test": rows[60:],
        "proposer": lambda request: propose_from_feedback(request, rules),
    }
    result = optimize_adapter(adapter=adapter, **arguments)
    assert result.verdict == "better"
    expected_scores = adapter.evaluate(rows[60:], result.best_prompts).scores
    assert result["test"]["score"] == pytest.approx(sum(expected_scores) / 30)

    other_adapter = build_rag_adapter(answer_in_capitals)
    assert str(result.folder) in optimize_adapter(adapter=adapter, dry_run=True, **arguments)
    assert str(result.folder) not in optimize_adapter(
        adapter=other_adapter, dry_run=True, **arguments
    )


def test_an_adapter_gets_the_callers_objects_in_batches_and_each_row_keeps_its_score(score_words):
    result = score_words(adapter=LengthAdapter(), score_range=(0, 20))
    for row in result["test_examples"]:
        assert (row["score"], row["feedback"]) == (len(row["input"]) / 20, f"Saw {row['input']}.")
    assert max(map(len, LengthAdapter.batches)) > 1
    assert sum(map(len, LengthAdapter.batches)) == result["usage"]["paid_requests"]


def test_an_exception_fails_only_its_own_row_and_the_repeats_are_counted(score_words):
    items = [SimpleNamespace(word=word) for word in WORDS]
    result = score_words(
        adapter=LengthAdapter(WORDS[7]), train=items[30:], test=items[:30], score_range=(0, 20)
    )
    [failed_row] = [row for row in result["test_examples"] if not row["score"]]
    assert failed_row["input"] == WORDS[7]
    assert "KeyError" in failed_row["error"]
    assert sum(map(len, LengthAdapter.batches)) == result["usage"]["paid_requests"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, r"outside score_range=\(0, 1\)"),
        ({"score_range": (5, 1)}, r"must be \(lowest, highest\)"),
        ({"adapter": object()}, "object has no method `evaluate`"),
        ({"metric": "exact"}, "omit metric="),
        ({"score_range": (0, 20), "budget": Budget(tokens=10**7)}, "cannot be enforced"),
    ],
)
def test_an_unusable_adapter_is_refused_with_its_cause(arguments, expected, score_words):
    with pytest.raises(AcingError, match=expected):
        score_words(**{"adapter": LengthAdapter()} | arguments)
