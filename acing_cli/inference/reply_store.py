"""Request keys, and the replies that a run already has: in its journal, then in the cache."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from acing_cli.core.hashing import compute_digest
from acing_cli.models.base import ChatModel, RemoteModel, Reply, Request
from acing_cli.storage.cache import Cache
from acing_cli.storage.file_digests import find_changed_file
from acing_cli.storage.journal import Journal
from acing_cli.storage.records import DiscardRecord

UNNAMED_COHORT = ""  # of entries that were cached without one
INHERITED_COHORT = "inherited"


@dataclass(frozen=True, slots=True)
class CacheEntry:
    """A cached reply.

    Attributes:
        cohort: Names the entries that are known to come from one version of a remote model.
    """

    reply: Reply
    cohort: str


class ReplyStore:
    """The replies of a run, and the served model and provider that all of them must share.

    Attributes:
        replies: The journalled replies, by key.
        cohorts: For each remote role, the cohort under which this process caches replies.
    """

    def __init__(
        self,
        models: Mapping[str, ChatModel],
        seed: int,
        journal: Journal,
        cache: Cache,
        inherited_replies: Mapping[str, Mapping[str, Any]],
    ) -> None:
        """`inherited_replies` are reply records by key, which are used like cache entries."""
        self.replies: dict[str, Reply] = {}
        self.cohorts: dict[str, str] = {}
        self._seed = seed
        self._journal = journal
        self._cache = cache
        self._inherited_replies = inherited_replies
        self._sources = {role: (model.address, model.model) for role, model in models.items()}
        self._written_cohorts: dict[str, str] = {}  # the role of each
        self._stale_by_cohort: dict[str, bool] = {}
        self._served_models: dict[str, str] = {}
        self._providers: dict[tuple[str, str], str] = {}
        for role, model in models.items():
            if isinstance(model, RemoteModel):
                self.start_cohort(role)
        for record in journal.get_replies():
            self.add_reply(record["role"], record["key"], Reply.from_record(record["reply"]))

    def compute_key(self, role: str, request: Request) -> str:
        """Return the key of `request`. Stored journals and caches depend on this exact recipe."""
        parameters = request.parameters
        is_sampled = parameters.get("temperature") != 0  # a server's default is to sample
        if not is_sampled:
            parameters = parameters | {"temperature": 0}  # 0.0 would serialise differently
        return compute_digest(
            [
                *self._sources[role],
                request.messages,
                parameters,
                request.repetition,
                request.stop_after_characters,
                self._seed if is_sampled else None,
            ]
        )

    def add_reply(self, role: str, key: str, reply: Reply) -> None:
        """Hold a journalled reply."""
        self.replies.setdefault(key, reply)
        self.pin_source(role, reply)

    def discard_replies(self, keys: list[str]) -> None:
        """Journal that the replies to `keys` are invalid, so that a resumed run requests them."""
        self._journal.append_record(DiscardRecord(kind="discard", keys=keys))

    def pin_source(self, role: str, reply: Reply) -> None:
        """Fix the served model and the provider to those of `reply`, unless they are fixed."""
        if served_model := self._get_served_model(role, reply):
            self._served_models.setdefault(role, served_model)
        self.pin_provider(role, reply)

    def pin_provider(self, role: str, reply: Reply) -> None:
        """Fix the provider behind a router to that of `reply`, unless it is fixed."""
        if reply.provider:
            self._providers.setdefault(self._sources[role], reply.provider)

    def route_request(self, role: str, request: Request) -> Request:
        """Return `request`, restricted to the pinned provider if there is one."""
        provider = self._providers.get(self._sources[role])
        return replace(request, provider=provider) if provider else request

    def check_served_model(self, role: str, reply: Reply) -> str | None:
        """Explain why `reply` cannot be compared with earlier ones, or return None.

        Some servers ignore the requested name, so another model can answer under the same keys.
        """
        pinned = self._served_models.get(role)
        served = self._get_served_model(role, reply)
        if not (pinned and served) or served == pinned:
            return None
        return (
            f"earlier replies came from {pinned}, but the server now runs {served}, and their "
            f"scores cannot be compared; to start a new run, set {role}.model={served}"
        )

    def has_pinned_source(self, role: str, reply: Reply) -> bool:
        """Return whether `reply` comes from the pinned served model and provider."""
        provider = self._providers.get(self._sources[role], reply.provider)
        return provider == reply.provider and not self.check_served_model(role, reply)

    def start_cohort(self, role: str) -> None:
        """Cache the next replies of `role` under a new cohort."""
        self.cohorts[role] = uuid.uuid4().hex[:12]

    def join_cohort(self, role: str, cohort: str) -> None:
        """Cache the next replies of `role` under a verified `cohort`, so one test covers both."""
        if cohort not in (UNNAMED_COHORT, INHERITED_COHORT):
            self.cohorts[role] = cohort

    def read_cache(self, role: str, key: str) -> CacheEntry | None:
        """Return the cached reply to `key`, if there is one that may be shared."""
        inherited = self._inherited_replies.get(key)
        record = (
            {**inherited, "cohort": INHERITED_COHORT} if inherited else self._cache.get_value(key)
        )
        try:
            reply = Reply.from_record(record)
        except (KeyError, TypeError):  # absent or damaged
            return None
        cohort = record.get("cohort", UNNAMED_COHORT)
        is_usable = self._is_shareable(role, reply) and not self._has_changed_files(cohort)
        return CacheEntry(reply, cohort) if is_usable else None

    def write_cache(self, role: str, key: str, reply: Reply) -> None:
        """Share a journalled reply with other runs, unless it may reflect a transient failure."""
        if self._is_shareable(role, reply):
            cohort = {"cohort": self.cohorts[role]} if role in self.cohorts else {}
            self._written_cohorts.update(dict.fromkeys(cohort.values(), role))
            self._cache.put_value(key, reply.to_record() | cohort)

    def record_input_files(self, role: str, digests: dict[str, str]) -> None:
        """Cache the `digests` of the data files that this process's replies of `role` used."""
        for cohort, cohort_role in list(self._written_cohorts.items()):
            if cohort_role == role:
                key = _compute_files_key(cohort)
                self._cache.put_value(key, digests | (self._cache.get_value(key) or {}))

    def _has_changed_files(self, cohort: str) -> bool:
        if cohort not in self._stale_by_cohort:
            digests = self._cache.get_value(_compute_files_key(cohort)) or {}
            self._stale_by_cohort[cohort] = find_changed_file(digests) is not None
        return self._stale_by_cohort[cohort]

    def _is_shareable(self, role: str, reply: Reply) -> bool:
        # In an entry that has no `error` key, zero input tokens mark a refusal derived from one.
        is_error = reply.error or (reply.finish == "refused" and not reply.input_tokens)
        is_remote = role in self.cohorts
        return not (is_remote and (is_error or reply.is_suspect))

    def _get_served_model(self, role: str, reply: Reply) -> str | None:
        """The model behind a score, if the server names another than the requested one."""
        is_named = role != "decoder" and reply.model != self._sources[role][1]
        return reply.model if is_named else None


def _compute_files_key(cohort: str) -> str:
    return compute_digest(["input files", cohort])
