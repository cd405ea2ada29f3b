"""Drawing proposals from a local or remote decoder, with journalling for replay."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from acing_cli.core.budget import ZERO_USAGE, Usage
from acing_cli.core.errors import AcingError
from acing_cli.core.hashing import compute_digest, derive_seed
from acing_cli.datasets.example import Example
from acing_cli.inference.client import ModelClient
from acing_cli.models.base import ChatModel, Request
from acing_cli.models.soft_decoder import SoftDecoder, SoftPrompts
from acing_cli.models.stop_rules import FirstSentence, ReleasedEnding, StopRule
from acing_cli.search import proposal_prompts as prompts
from acing_cli.search.proposal_parsing import parse_proposal
from acing_cli.search.proposal_prompts import Rewriting
from acing_cli.storage.records import DecodeRecord
from acing_cli.tasks.base import Protocol
from acing_cli.tasks.problem import Problem

ProposalParser = Callable[[int, str], str]
"""(the prompt's index in its batch, the reply) -> the instruction, or "" if there is none."""

STATES_PER_FILE = 128  # an interrupted computation of hidden states loses no more than these


class Proposer:
    """Returns proposals before any constraint is applied, with "" for a draw that gave none."""

    def __init__(
        self,
        problem: Problem,
        decoder: SoftDecoder | ChatModel,
        rewriting: Rewriting | None,
        client: ModelClient,
        protocol: Protocol,
        seed: int,
    ) -> None:
        if isinstance(decoder, SoftDecoder):
            decoder = decoder.with_request_handler(
                partial(client.get_replies, "decoder"), partial(client.prefetch_replies, "decoder")
            )
        self._problem = problem
        self._decoder = decoder
        self._rewriting = rewriting
        self._client = client
        self._seed = seed
        self._is_published = protocol.is_published
        self._journal = client.journal
        self._cache = client.cache
        keeps_lead_in = protocol.is_published and not problem.seed_instructions
        self._stop_rule: StopRule = ReleasedEnding() if keeps_lead_in else FirstSentence()
        self._records_by_step = dict(self._journal.get_decodes(client.task_index))
        self._step_count = 0
        self.likelihood_count = 0
        self.has_soft_prompts = isinstance(decoder, SoftDecoder)
        self.has_likelihoods = isinstance(decoder, SoftDecoder) and decoder.gives_likelihoods
        self.example_bytes = rewriting.get_example_bytes(problem) if rewriting else 0
        self.max_draw_usage = estimate_max_draw_usage(problem, decoder, rewriting)

    @property
    def compute_configs(self) -> list[str]:
        """The devices and dtypes that decoded; several if the run resumed on another machine."""
        return sorted(
            {record.get("arithmetic", "unrecorded") for record in self._records_by_step.values()}
            - {""}
        )

    def probe_decoder(self) -> None:
        """Send one request, so that a misconfigured decoder fails before the search starts."""
        if isinstance(self._decoder, ChatModel):
            self._client.probe_model("decoder", self._build_sample_request(self._decoder, draw=0))
        else:  # a server may refuse soft prompts
            self._client.set_status(f"probing {self._decoder.model}")
            self._decoder.decode(
                self._build_soft_prompts(np.zeros((1, 1)), 0, None), [0], self._stop_rule
            )

    def decode_latents(
        self, latents: np.ndarray, draws: range, epoch: int, soft_tokens: int | None
    ) -> tuple[np.ndarray, list[str]]:
        """Return latents and instructions. Replay returns the recorded latents: floats drift."""
        decoder = self._soft_decoder
        seeds = self._derive_seeds(draws)
        if recorded := self._records_by_step.get(self._step_count + 1):
            latents = np.array(recorded.get("latents", latents))
        soft_prompts = self._build_soft_prompts(latents, epoch, soft_tokens)
        record = self._decode_batch(
            [soft_prompts.layout, seeds],
            lambda: decoder.decode(soft_prompts, seeds, self._stop_rule),
            self._extract_instruction,
            latents,
        )
        return latents, record["instructions"]

    def prepare_prefetch(self, draws: range, epoch: int) -> Callable[[np.ndarray], None]:
        """Return a thread-safe function that starts the decode after the next one."""
        decoder = self._soft_decoder
        is_recorded = self._step_count + 2 in self._records_by_step

        def prefetch_latents(latents: np.ndarray) -> None:
            latents = np.asarray(latents, dtype=float)[: len(draws)]
            soft_prompts = self._build_soft_prompts(latents, epoch, None)
            seeds = self._derive_seeds(draws[: len(latents)])
            if is_recorded:
                return
            inputs = [soft_prompts.layout, seeds]
            if (
                decoder.completions
                or self._cache.get_value(self._compute_batch_key(inputs, latents)) is None
            ):
                decoder.prefetch(soft_prompts, seeds, self._stop_rule)

        return prefetch_latents

    def compute_hidden_states(self, latents: np.ndarray, epoch: int) -> np.ndarray:
        """Return shape (n, hidden). States are cached, or stored beside the journal."""
        decoder = self._soft_decoder
        parts = []
        store = self._cache.with_fallback(self._journal.directory / "hidden_states")
        source = [decoder.get_identity(), decoder.get_compute_config()]
        for start in range(0, len(latents), STATES_PER_FILE):
            soft_prompts = self._build_soft_prompts(
                latents[start : start + STATES_PER_FILE], epoch, None
            )
            key = compute_digest([*source, soft_prompts.layout, soft_prompts.latents.tolist()])
            if (states := store.get_array(key)) is None:
                self._client.set_status(f"hidden states {start:,} of {len(latents):,}")
                store.put_array(key, states := decoder.compute_hidden_states(soft_prompts))
            parts.append(states)
        return np.concatenate(parts)

    def compute_likelihoods(
        self, instructions: Sequence[str], examples: Sequence[Example]
    ) -> list[float]:
        """Return the decoder's log probability of the examples' answers under each instruction."""
        self._step_count += 1
        self.likelihood_count += len(instructions)
        if self._step_count not in self._records_by_step:
            self._client.set_status("computing likelihoods")
            values = [self._compute_likelihood(text, examples) for text in instructions]
            record = self._start_record(list(instructions))
            record["likelihoods"] = values
            self._store_record(record)
        return self._records_by_step[self._step_count]["likelihoods"]

    def sample_instructions(self, draws: range) -> list[str]:
        """Return one instruction for each draw, written from that draw's own exemplars."""
        decoder = self._decoder
        if isinstance(decoder, ChatModel):
            return self._request_proposals(
                [self._build_sample_request(decoder, draw) for draw in draws], self._parse_reply
            )
        texts = [
            prompts.build_completion_prompt(self._problem, self._choose_exemplars(draw))
            for draw in draws
        ]
        return self._continue_texts(texts, draws)

    def complete_texts(self, texts: Sequence[str], draws: range) -> list[str]:
        """Return the first sentence of each text's continuation."""
        self._get_rewriting().check_sizes(self._problem, texts)
        return self._continue_texts(list(texts), draws)

    def answer_prompts(
        self, texts: Sequence[str], draws: range, parse: ProposalParser | None
    ) -> list[str]:
        """Return `parse(index, reply)` of the decoder's reply to each chat prompt."""
        parse = parse or self._parse_reply
        decoder = self._decoder
        rewriting = self._get_rewriting()
        rewriting.check_sizes(self._problem, texts)
        if isinstance(decoder, ChatModel):
            requests = [
                rewriting.build_request(self._problem, text, decoder, draw)
                for text, draw in zip(texts, draws, strict=True)
            ]
            return self._request_proposals(requests, parse)
        arguments = (
            list(texts),
            self._derive_seeds(draws),
            rewriting.max_tokens,
            rewriting.temperature,
        )
        return self._decode_batch(
            list(arguments), lambda: decoder.generate_chat_replies(*arguments), parse
        )["instructions"]

    def _compute_likelihood(self, instruction: str, examples: Sequence[Example]) -> float:
        decoder = self._soft_decoder
        pairs = prompts.build_likelihood_pairs(instruction, examples)
        key = compute_digest(
            [decoder.get_identity(), decoder.get_compute_config(), "likelihood", pairs]
        )
        if (value := self._cache.get_value(key)) is None:
            self._cache.put_value(key, value := decoder.compute_likelihood(pairs))
        return value

    def _continue_texts(self, texts: list[str], draws: range) -> list[str]:
        decoder = self._soft_decoder
        seeds = self._derive_seeds(draws)
        return self._decode_batch(
            [texts, seeds],
            lambda: decoder.sample(texts, seeds, self._stop_rule),
            self._extract_instruction,
        )["instructions"]

    def _extract_instruction(self, index: int, continuation: str) -> str:
        return self._stop_rule.extract_instruction(continuation)

    def _parse_reply(self, index: int, reply: str) -> str:
        return parse_proposal(reply, self._problem.instruction)

    def _request_proposals(self, requests: list[Request], parse: ProposalParser) -> list[str]:
        self._client.set_status("proposing")
        replies = self._client.get_replies("decoder", requests)
        return [
            parse(index, reply.text) if reply.finish == "stop" else ""
            for index, reply in enumerate(replies)
        ]

    def _decode_batch(
        self,
        inputs: list[Any],
        generate: Callable[[], list[str]],
        parse: ProposalParser,
        latents: np.ndarray | None = None,
    ) -> DecodeRecord:
        """Journal and cache a batch whole: in half precision a row's text depends on its batch."""
        self._step_count += 1
        self._client.set_status("decoding")
        # A server's draws are requests, which the client must count on replay too.
        texts = generate() if self._soft_decoder.completions else None
        if self._step_count in self._records_by_step:
            return self._records_by_step[self._step_count]
        if texts is None:
            key = self._compute_batch_key(inputs, latents)
            if (texts := self._cache.get_value(key)) is None:
                self._cache.put_value(key, texts := generate())
        record = self._start_record([parse(index, text) for index, text in enumerate(texts)])
        if latents is not None:
            record["latents"] = latents.tolist()
        self._store_record(record)
        return record

    def _compute_batch_key(self, inputs: list[Any], latents: np.ndarray | None) -> str:
        source = [self._decoder.get_identity(), self._soft_decoder.get_compute_config()]
        extras = {} if latents is None else {"latents": latents.tolist()}
        return compute_digest([*source, self._stop_rule.cache_tag, inputs, extras])

    def _start_record(self, instructions: list[str]) -> DecodeRecord:
        return DecodeRecord(
            kind="decode",
            task=self._client.task_index,
            step=self._step_count,
            instructions=instructions,
            arithmetic=self._soft_decoder.get_compute_config(),
        )

    def _store_record(self, record: DecodeRecord) -> None:
        self._journal.append_record(record)
        self._records_by_step[self._step_count] = record

    def _get_rewriting(self) -> Rewriting:
        if self._rewriting is None:
            raise AcingError("An optimiser that sends its own prompts must define `rewriting`.")
        return self._rewriting

    @property
    def _soft_decoder(self) -> SoftDecoder:
        if not isinstance(self._decoder, SoftDecoder):
            raise AcingError("This optimiser needs a decoder that takes soft prompts.")
        return self._decoder

    def _build_soft_prompts(
        self, latents: np.ndarray, epoch: int, soft_tokens: int | None
    ) -> SoftPrompts:
        exemplar_seed = 0 if self._is_published else self._seed
        exemplars = prompts.choose_exemplars(
            self._problem, exemplar_seed, "epoch", epoch, covers_labels=not self._is_published
        )
        return SoftPrompts(
            latents,
            prompts.build_completion_prompt(self._problem, exemplars),
            derive_seed(self._seed, "projection", epoch),
            soft_tokens or self._soft_decoder.soft_tokens,
            centred=not self._is_published,
        )

    def _build_sample_request(self, decoder: ChatModel, draw: int) -> Request:
        return prompts.build_chat_request(
            self._problem, self._choose_exemplars(draw), decoder, draw, self._rewriting
        )

    def _choose_exemplars(self, draw: int) -> list[Example]:
        return prompts.choose_exemplars(self._problem, self._seed, "draw", draw)

    def _derive_seeds(self, draws: range) -> list[int]:
        return [derive_seed(self._seed, "sampling", draw) for draw in draws]


def estimate_max_draw_usage(
    problem: Problem, decoder: SoftDecoder | ChatModel, rewriting: Rewriting | None
) -> Usage:
    """Return the most that one draw can use; zero for an in-process decoder."""
    if isinstance(decoder, SoftDecoder):
        return (
            estimate_max_draw_usage(problem, decoder.completions, rewriting)
            if decoder.completions
            else ZERO_USAGE
        )
    # The chat prompt is longer than a server's soft tokens and the text that it would continue.
    max_usage = decoder.estimate_max_usage(
        prompts.build_chat_request(
            problem, prompts.find_longest_exemplars(problem), decoder, 0, rewriting
        )
    )
    if rewriting:
        longest = "x" * rewriting.get_max_bytes(problem)
        max_usage = max_usage.maximum(
            decoder.estimate_max_usage(rewriting.build_request(problem, longest, decoder, 0))
        )
    return max_usage
