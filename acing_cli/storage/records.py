"""The records of a journal. Their keys are a stored format: see docs/formats.md.

`task` is a task's index in the run. `position` is the number of logical requests that the run
had counted, which identifies the same point in every replay.
"""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict

Amounts = Sequence[float]
"""[requests, tokens, nanodollars]"""


class RunRecord(TypedDict):
    """The first line: the identity that a resumed run must match."""

    kind: Literal["run"]
    format: int
    identity: dict[str, Any]


class DecodeRecord(TypedDict):
    """One whole batch of a local decoder."""

    kind: Literal["decode"]
    task: int
    step: int
    instructions: list[str]
    latents: NotRequired[list[list[float]]]
    likelihoods: NotRequired[list[float]]
    arithmetic: NotRequired[str]


class ReserveRecord(TypedDict):
    """An attempt that is about to be sent, with its worst case."""

    kind: Literal["reserve"]
    task: int
    attempt: int
    worst: Amounts
    batch: NotRequired[str]  # the token of the provider batch that carries it
    key: NotRequired[str]  # with `batch`


class ReplyRecord(TypedDict):
    """A reply that the run uses. It has no `attempt` if it was not sent to a server."""

    kind: Literal["reply"]
    task: int
    paid: Amounts
    key: str
    role: str
    reply: dict[str, Any]
    attempt: NotRequired[int]


class FaultRecord(TypedDict):
    """An attempt without a usable reply. `confirmed` is false if `paid` is its worst case."""

    kind: Literal["fault"]
    task: int
    paid: Amounts
    message: str
    confirmed: NotRequired[bool]
    attempt: NotRequired[int]


class CheckRecord(TypedDict):
    """An answered attempt that tested the server and is not scored."""

    kind: Literal["check"]
    task: int
    paid: Amounts
    attempt: int


class BatchRecord(TypedDict):
    """The provider's ID for the batch that was submitted under `token`."""

    kind: Literal["batch"]
    token: str
    id: str


class ShortfallRecord(TypedDict):
    """From `position` on, failed attempts reduce the search's budget by `amount`."""

    kind: Literal["shortfall"]
    position: int
    amount: Amounts


class CutoffRecord(TypedDict):
    """At `position`, `cap` left no room for request `key`, which `reply_count` requests precede."""

    kind: Literal["cutoff"]
    position: int
    key: str
    reply_count: int
    cap: str


class CapsRecord(TypedDict):
    """The run was resumed under other hard caps. None stands for no cap."""

    kind: Literal["caps"]
    caps: list[float | None]


class DiscardRecord(TypedDict):
    """The earlier replies to `keys` proved invalid, and are requested again."""

    kind: Literal["discard"]
    keys: list[str]


class ProbeRecord(TypedDict):
    """The probe `key` failed without a known cause, and was not counted. A replay skips it."""

    kind: Literal["probe"]
    task: int
    key: str


class RepeatsRecord(TypedDict):
    """The outcome of sending a task's earlier requests again."""

    kind: Literal["repeats"]
    task: int
    role: str
    compared: int
    differing: int
    changed: bool


class FilesRecord(TypedDict):
    """The SHA-256 of each data file that a Python function has read, by path."""

    kind: Literal["files"]
    digests: dict[str, str]


Record = (
    RunRecord
    | DecodeRecord
    | ReserveRecord
    | ReplyRecord
    | FaultRecord
    | CheckRecord
    | BatchRecord
    | ShortfallRecord
    | CutoffRecord
    | CapsRecord
    | DiscardRecord
    | ProbeRecord
    | RepeatsRecord
    | FilesRecord
)
