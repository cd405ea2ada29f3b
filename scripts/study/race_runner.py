"""Run `race` as a user's whole run would, with its search behind the study's request counter."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pydantic import PrivateAttr
from request_counter import Models, RequestCounter

from acing_cli import Budget, Environment, Race, Run
from acing_cli.core.budget import RETRY_SHARE
from acing_cli.models.base import InProcessModel, Reply, Request
from acing_cli.models.messages import Messages
from acing_cli.prompts.prompt import Prompt
from acing_cli.tasks.base import Task


class CallableModel(InProcessModel):
    """Passes each batch to a function."""

    _generate: Callable[[Sequence[Messages]], list[Reply]] = PrivateAttr()

    @property
    def address(self) -> str:
        return "study"

    def generate_replies(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        return enumerate(self._generate([request.messages for request in requests]))


def run_race(
    task: Task, seed: int, test_size: int, models: Models, counter: RequestCounter
) -> None:
    """Record the nominated prompt before each batch of the search, and the winner at its end.

    The run's own tests of the baseline and the winner are not counted, as the peers' are not.
    """
    active_searches: list[Environment] = []

    class ObservedRace(Race):
        def search(self, env: Environment) -> None:
            active_searches.append(env)
            try:
                super().search(env)
            finally:
                active_searches.clear()

    def record_nominee() -> None:
        if nominee := active_searches[0].incumbent:
            counter.record_best(nominee)

    def request_answers(chats: Sequence[Messages]) -> list[Reply]:
        if not active_searches:
            return models.generate_answers(chats)
        record_nominee()
        return counter.request_answers(chats)

    def request_proposals(chats: Sequence[Messages]) -> list[Reply]:
        record_nominee()
        return counter.request_proposals(chats)

    black_box = CallableModel(model="black box")
    black_box._generate = request_answers
    proposer = CallableModel(model="proposer")
    proposer._generate = request_proposals
    usable_count = counter.request_budget + 2 * test_size  # nothing is retried here
    with tempfile.TemporaryDirectory() as output_directory:
        result = Run(
            task=task,
            black_box=black_box,
            decoder=proposer,
            optimizer=ObservedRace(shots="auto"),
            budget=Budget(requests=int(usable_count / (1 - RETRY_SHARE))),
            seed=seed,
            output_dir=Path(output_directory),
            cache_dir=None,
        ).execute()
    counter.record_best(Prompt.from_record(result["prompt"]))
