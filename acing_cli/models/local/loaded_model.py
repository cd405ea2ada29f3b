"""A model in memory, and the choice between the decode engine and the general path."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from acing_cli.models.local import batch_sizing, generation
from acing_cli.models.local.engine.decode_engine import DecodeEngine
from acing_cli.models.local.engine.factory import create_engine
from acing_cli.models.local.metadata import check_context_length
from acing_cli.models.local.placement import Placement
from acing_cli.models.local.sequences import Generation, GenerationRequest

MAX_PREFETCHED_CALLS = 256  # a search that ends early never collects its last one


class LoadedModel:
    """Thread-safe. `engine` is None for an architecture that only the general path serves."""

    def __init__(self, model: Any, tokenizer: Any, placement: Placement) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.placement = placement
        self.engine = create_engine(model, tokenizer)
        self._prefetched: OrderedDict[Hashable, list[Future[Generation]]] = OrderedDict()
        self._general_path_lock = threading.Lock()

    def prefetch(
        self, requests: Sequence[GenerationRequest], batch_size: int, key: Hashable
    ) -> None:
        """Start the requests, if the engine serves them, for a later `generate` with `key`."""
        if engine := self._find_engine(requests):
            self._prefetched[key] = engine.submit_requests(requests, batch_size)
            if len(self._prefetched) > MAX_PREFETCHED_CALLS:
                self._prefetched.popitem(last=False)

    def generate(
        self,
        requests: Sequence[GenerationRequest],
        batch_size: int,
        key: Hashable = None,
        keeps_prefixes: bool = False,
    ) -> Iterator[Generation]:
        """Yield each request's continuation, in order. At most `batch_size` run at a time."""
        longest = max(requests, key=lambda request: request.max_length)
        check_context_length(self.model.name_or_path, longest.prompt_length, longest.max_new_tokens)
        if not (engine := self._find_engine(requests)):
            yield from self._generate_padded(requests, batch_size)
            return
        futures = self._prefetched.pop(key, None)
        futures = futures or engine.submit_requests(requests, batch_size, keeps_prefixes)
        try:
            for future in futures:
                yield future.result()
        finally:
            for future in futures:
                future.cancel()

    def map_batches[T](
        self, lengths: Sequence[int], batch_size: int, process: Callable[[slice], T]
    ) -> Iterator[T]:
        """Apply `process` to consecutive rows, as many as fit. `lengths` are in tokens."""

        def process_exclusively(rows: slice) -> T:
            with self._general_path_lock:  # its batches are sized to all the free memory
                return process(rows)

        return batch_sizing.map_batches(self.model, lengths, batch_size, process_exclusively)

    def _find_engine(self, requests: Sequence[GenerationRequest]) -> DecodeEngine | None:
        if self.engine and all(r.max_length <= self.engine.max_length for r in requests):
            return self.engine
        return None

    def _generate_padded(
        self, requests: Sequence[GenerationRequest], batch_size: int
    ) -> Iterator[Generation]:
        # Replies are mostly short, and on a CPU the memory that they do not use is not committed.
        is_cpu = self.placement.device == "cpu"
        lengths = [request.prompt_length if is_cpu else request.max_length for request in requests]

        def generate_rows(rows: slice) -> list[Generation]:
            return generation.generate_batch(self.model, self.tokenizer, requests[rows])

        for generations in self.map_batches(lengths, batch_size, generate_rows):
            yield from generations
