"""The contract of an optimiser, as a check to call from a test."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr

from acing_cli.core.budget import DRAWS_PER_QUERY, QUERY_SIZE, Budget
from acing_cli.core.hashing import compute_digest, derive_seed
from acing_cli.models.base import InProcessModel, Reply, Request
from acing_cli.optimizers.base import Optimizer
from acing_cli.storage.result import Result
from acing_cli.testing.synthetic import SyntheticBlackBox, build_synthetic_run, build_synthetic_task

_INITIAL_INSTRUCTION = "pay 1000ppm"


class _RecordingBlackBox(SyntheticBlackBox):
    _received_texts: list[str] = PrivateAttr(default_factory=list)

    def generate_replies(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        self._received_texts += [request.messages[-1]["content"] for request in requests]
        return super().generate_replies(requests)


class _ChatDecoder(InProcessModel):
    """A text-only decoder whose reply is a hash of its whole prompt."""

    model: str = "chat"

    @property
    def address(self) -> str:
        return "synthetic"

    def generate_replies(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        for index, request in enumerate(requests):
            reward = derive_seed(compute_digest([request.messages, request.repetition])) % 10**6
            yield index, Reply(f"pay {reward}ppm", "stop", 1, 1, self.model)


def check_optimizer(optimizer: Optimizer, folder: Path, queries: int = 12) -> None:
    """Run `optimizer` on a synthetic task, in subdirectories of the empty directory `folder`.

    Raises:
        AssertionError: It exceeds `queries`, scores a test example, is not deterministic given
            the seed, or does not resume from its journal to the same result.
    """

    def execute_run(name: str, **parts: Any) -> tuple[Result, list[str]]:
        black_box = _RecordingBlackBox(noisy=True)
        run = build_synthetic_run(
            "trade_off",
            task=build_synthetic_task(2, instruction=_INITIAL_INSTRUCTION, test_size=10),
            black_box=black_box,
            optimizer=optimizer,
            budget=Budget(queries=queries),
            output_dir=folder / name,
            **parts,
        )
        return run.execute(), black_box._received_texts

    result, texts = execute_run("first")
    _check_requests(result, texts, queries)

    repeated_result, _ = execute_run("repeated")
    _assert_condition(
        _get_trajectory(repeated_result) == _get_trajectory(result), "is not deterministic by seed"
    )
    if optimizer.draws == "text":  # the journal's keys then cover its prompts to the decoder
        journals = [
            _read_journal_lines(execute_run(name, decoder=_ChatDecoder())[0])
            for name in ("chat", "chat_repeated")
        ]
        _assert_condition(
            journals[0] == journals[1], "writes prompts that are not deterministic by seed"
        )

    lines = _read_journal_lines(result)
    kept_lines = lines[: len(lines) * 2 // 3]
    (folder / "resumed").mkdir()
    (folder / "resumed" / "journal.jsonl").write_bytes(b"".join(kept_lines))
    resumed_result, resumed_texts = execute_run("resumed")
    replayed_count = sum(b'"kind": "reply"' in line for line in kept_lines)
    _assert_condition(
        _get_trajectory(resumed_result) == _get_trajectory(result),
        "ends differently when it is resumed",
    )
    _assert_condition(
        len(resumed_texts) == len(texts) - replayed_count, "pays again when it is resumed"
    )


def _check_requests(result: Result, texts: list[str], queries: int) -> None:
    """`texts` are the black box's requests: the baseline's test, the search, the winner's test."""
    test_inputs = {f"Input: {row['input']}\n" for row in result["test_examples"]}
    test_texts = [text for text in texts if any(each in text for each in test_inputs)]
    search_count = len(texts) - len(test_texts)
    search_texts = texts[len(test_inputs) :][:search_count]
    _assert_condition(search_count <= QUERY_SIZE * queries, "scored more than its allowance")
    _assert_condition(
        result["usage"]["draws"] <= DRAWS_PER_QUERY * queries, "drew more than its allowance"
    )
    _assert_condition(
        set(search_texts).isdisjoint(test_texts), "scored a test example during its search"
    )


def _read_journal_lines(result: Result) -> list[bytes]:
    return (result.folder / "journal.jsonl").read_bytes().splitlines(keepends=True)


def _get_trajectory(result: Result) -> tuple[str, list[tuple[str, float]]]:
    return result["instruction"], [(row["instruction"], row["reward"]) for row in result["history"]]


def _assert_condition(condition: bool, violation: str) -> None:
    if not condition:
        raise AssertionError(f"The optimiser {violation}.")
