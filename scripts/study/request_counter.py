"""The request counter through which every method reaches the two models."""

import json
from collections.abc import Sequence
from typing import Protocol

from acing_cli.core.hashing import compute_digest
from acing_cli.models.base import Reply
from acing_cli.models.messages import Messages
from acing_cli.prompts.prompt import Prompt


class Models(Protocol):
    def generate_answers(self, chats: Sequence[Messages]) -> list[Reply]: ...

    def generate_proposals(
        self, chats: Sequence[Messages], seeds: Sequence[int]
    ) -> list[Reply]: ...


class BudgetExhaustedError(Exception):
    """A batch does not fit the rest of the request budget."""


class RequestCounter:
    """Counts one cell's requests, and records its best prompt against that count.

    A scoring request that repeats an earlier one is free, as it would be behind a cache.
    """

    def __init__(self, models: Models, request_budget: int, seed: int, initial: Prompt) -> None:
        self.request_budget = request_budget
        self.proposal_count = 0
        self.input_token_count = 0
        self._models = models
        self._seed = seed
        self._replies: dict[str, Reply] = {}
        self._best_prompts = [(0, initial)]

    @property
    def request_count(self) -> int:
        """The scoring requests and proposals so far."""
        return len(self._replies) + self.proposal_count

    def request_answers(self, chats: Sequence[Messages]) -> list[Reply]:
        """Return the black box's replies, or raise `BudgetExhaustedError`."""
        keys = list(map(json.dumps, chats))
        new = {key: chat for key, chat in zip(keys, chats, strict=True) if key not in self._replies}
        self._check_budget(len(new))
        replies = self._models.generate_answers(list(new.values()))
        self._replies.update(zip(new, replies, strict=True))
        self.input_token_count += sum(reply.input_tokens for reply in replies)
        return [self._replies[key] for key in keys]

    def request_proposals(self, chats: Sequence[Messages]) -> list[Reply]:
        """Return independent samples of the proposer, or raise `BudgetExhaustedError`."""
        self._check_budget(len(chats))
        numbers = range(self.proposal_count, self.proposal_count + len(chats))
        seeds = [int(compute_digest([self._seed, number])[:8], 16) for number in numbers]
        replies = self._models.generate_proposals(chats, seeds)
        self.proposal_count += len(chats)
        self.input_token_count += sum(reply.input_tokens for reply in replies)
        return replies

    def record_best(self, prompt: Prompt) -> None:
        """Record the prompt that the method would return if it stopped now."""
        self._best_prompts.append((self.request_count, prompt))

    def get_best(self, request_count: int) -> Prompt:
        """Return the last prompt that was recorded within `request_count` requests."""
        return [prompt for count, prompt in self._best_prompts if count <= request_count][-1]

    def _check_budget(self, count: int) -> None:
        if self.request_count + count > self.request_budget:
            raise BudgetExhaustedError
