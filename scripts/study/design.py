"""The study's design. docs/study.md gives the reasons for these values."""

from dataclasses import dataclass
from typing import NamedTuple

PEERS = ("gepa", "capo", "miprov2")
BASELINES = ("user_prompt", "random_demonstrations")  # they send no request
METHODS = ("race", *PEERS, *BASELINES)
CHECKPOINT_SHARES = (0.25, 0.5, 1.0)  # of the request budget
TEMPLATE = "{instruction}\n\n{input}"
REPLY_TOKENS = 20
PROPOSAL_TOKENS = 128
PROPOSAL_TEMPERATURE = 0.9
PROPOSAL_TOP_P = 0.95


class Cell(NamedTuple):
    """One run of the study."""

    task: str
    seed: int
    method: str


@dataclass(frozen=True)
class Design:
    """What every method has in common."""

    black_box: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    proposer: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    dtype: str = "int8"
    request_budget: int = 400  # scoring requests and proposals together
    test_size: int = 120


TASKS = ("subj", "agnews", "clinc_banking", "banking77")
SEEDS = (0, 1, 2)
