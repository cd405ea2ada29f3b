"""Batched generation with the study's local models, and a cache that makes a cell resumable."""

import json
import sqlite3
import threading
from collections.abc import Sequence
from pathlib import Path

from design import PROPOSAL_TEMPERATURE, PROPOSAL_TOKENS, PROPOSAL_TOP_P, REPLY_TOKENS, Design

from acing_cli.core.hashing import compute_digest
from acing_cli.models.base import Reply
from acing_cli.models.local.chat_encoding import encode_messages
from acing_cli.models.local.loading import load_model
from acing_cli.models.local.metadata import load_config, load_tokenizer
from acing_cli.models.local.sequences import GenerationRequest
from acing_cli.models.messages import Messages

BATCH_SIZE = 64


class LocalModels:
    """The black box and the proposer. Thread-safe; processes can share `cache_path`."""

    def __init__(self, design: Design, cache_path: Path) -> None:
        self._design = design
        self._lock = threading.Lock()
        self._cache = sqlite3.connect(cache_path, timeout=60, check_same_thread=False)
        self._cache.execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, value TEXT)")

    def generate_answers(self, chats: Sequence[Messages]) -> list[Reply]:
        """Return the black box's greedy reply to each chat."""
        name = self._design.black_box
        requests = [GenerationRequest(_encode_chat(name, chat), REPLY_TOKENS) for chat in chats]
        return self._generate_replies(name, requests)

    def generate_proposals(self, chats: Sequence[Messages], seeds: Sequence[int]) -> list[Reply]:
        """Return a sample of the proposer's reply to each chat."""
        name = self._design.proposer
        requests = [
            GenerationRequest(
                _encode_chat(name, chat),
                PROPOSAL_TOKENS,
                temperature=PROPOSAL_TEMPERATURE,
                top_p=PROPOSAL_TOP_P,
                seed=seed,
            )
            for chat, seed in zip(chats, seeds, strict=True)
        ]
        return self._generate_replies(name, requests)

    def _generate_replies(self, name: str, requests: list[GenerationRequest]) -> list[Reply]:
        context_length = load_config(name).max_position_embeddings
        if (length := max((each.max_length for each in requests), default=0)) > context_length:
            raise ValueError(f"A request has {length} tokens; {name} takes {context_length}.")
        keys = [compute_digest([name, self._design.dtype, repr(each)]) for each in requests]
        with self._lock:
            query = "SELECT value FROM replies WHERE key = ?"
            values = {key: self._cache.execute(query, [key]).fetchone() for key in keys}
        missing = {key: each for key, each in zip(keys, requests, strict=True) if not values[key]}
        if missing:
            ordered_keys = sorted(missing, key=lambda key: missing[key].token_ids)
            generations = load_model(name, "auto", self._design.dtype).generate(
                [missing[key] for key in ordered_keys], BATCH_SIZE, keeps_prefixes=True
            )
            for key, generation in zip(ordered_keys, generations, strict=True):
                finish = "stop" if generation.is_finished else "truncated"
                counts = missing[key].prompt_length, len(generation.tokens)
                values[key] = (json.dumps([generation.text, finish, *counts]),)
            with self._lock, self._cache:
                self._cache.executemany(
                    "INSERT OR IGNORE INTO replies VALUES (?, ?)",
                    [(key, *values[key]) for key in missing],
                )
        return [Reply(*json.loads(values[key][0]), name) for key in keys]


def _encode_chat(name: str, chat: Messages) -> list[int]:
    return encode_messages(load_tokenizer(name), chat, enable_thinking=False)
