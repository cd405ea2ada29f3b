"""The progress bar."""

import sys
import threading
import time
from collections.abc import Mapping
from typing import Any, Self

from tqdm import tqdm

from acing_cli.reporting.formatting import format_single_line

MAX_ACTIVITY_BYTES = 100
TERMINAL_REFRESH_SECONDS = 0.1
LOG_REFRESH_SECONDS = 10

_BAR_FORMAT = "{desc} |{bar:8}| {n}/{total} queries, {elapsed} elapsed{postfix}"


class Progress:
    """One bar on stderr for all tasks of a run. `expected_queries` has a count for each task."""

    def __init__(self, expected_queries: list[int], is_shown: bool) -> None:
        self._remaining_queries = list(expected_queries)
        self._is_terminal = sys.stderr.isatty()
        self._search_start_time = 0.0
        self._remaining_time = ""
        self._activity = ""
        self._closed = threading.Event()
        self._bar = tqdm(
            desc="best ----",
            total=max(sum(expected_queries), 1),
            bar_format=_BAR_FORMAT,
            disable=not is_shown,
            dynamic_ncols=self._is_terminal,
            mininterval=TERMINAL_REFRESH_SECONDS if self._is_terminal else LOG_REFRESH_SECONDS,
            miniters=0,
        )
        if is_shown and self._is_terminal:
            threading.Thread(target=self._refresh_until_closed, daemon=True).start()

    def set_status(self, activity: str, detail: str = "") -> None:
        """Show `activity` at once. With a `detail`, such as "3/20", wait for the next refresh."""
        self._activity = f"{format_single_line(activity, MAX_ACTIVITY_BYTES)} {detail}".strip()
        self._update_postfix(force_refresh=self._is_terminal and not detail)

    def start_search(self) -> None:
        """Start the timer from which the remaining time is estimated."""
        self._search_start_time = time.monotonic()

    def advance(self, task_index: int, row: Mapping[str, Any], queries_left: int) -> None:
        """Count one query, whose history row is `row`."""
        self._remaining_queries[task_index] = queries_left
        completed_count = self._bar.n + 1
        remaining_count = sum(self._remaining_queries)
        self._remaining_time = ""
        if remaining_count and completed_count > 1:
            # Queries finish in batches, so only their overall rate is meaningful.
            seconds_per_query = (time.monotonic() - self._search_start_time) / completed_count
            self._remaining_time = (
                f"{tqdm.format_interval(seconds_per_query * remaining_count)} left"
            )
        scores = f"best {row['best_reward']:.2f}"
        if "challenger" in row:
            scores = f"incumbent {row['best_reward']:.2f}, challenger {row['challenger']:.2f}"
        self._bar.set_description_str(scores, refresh=False)
        self._bar.n = completed_count
        self._bar.total = completed_count + remaining_count
        self._update_postfix()

    def _update_postfix(self, force_refresh: bool = False) -> None:
        text = ", ".join(filter(None, [self._remaining_time, self._activity]))
        self._bar.set_postfix_str(text, refresh=force_refresh)
        self._bar.update(0)

    def _refresh_until_closed(self) -> None:
        while not self._closed.wait(1):
            self._bar.refresh()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._closed.set()
        self._bar.set_postfix_str("", refresh=False)
        self._bar.close()
