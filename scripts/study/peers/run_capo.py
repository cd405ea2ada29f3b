"""Run promptolution's CAPO within the request budget: python run_capo.py BASE_URL

The population of 10, the 4 crossovers per step, the significance
level, the length penalty and the meta-prompts are promptolution's defaults. Demonstrations are
sent as chat turns. These settings differ:

- MAX_DEMONSTRATIONS. The default is 5, and the study's black box gains from more.
- Blocks. By default a race has up to 10 blocks of 30 rows, and the first costs 420 to 4,200
  requests before CAPO returns anything. Here a race has up to BLOCK_COUNT blocks, of the largest
  size with which MINIMUM_STEP_COUNT steps always fit the budget. The second step is the first
  whose parents were selected. Further steps run while the remaining budget covers a block.
- The initial population is the user's instruction and 9 results of the library's
  `create_prompt_variation`. The default ignores the user's instruction, and needs ten prompts in
  one JSON reply, which exceeds the proposer's output limit.
- `create_fs_reasoning` is off. The black box replies with a label only, so each demonstration
  would cost a request and stay the same.
"""

import random
import re
import sys
import warnings
from typing import Any

import numpy as np
import pandas as pd
from client import Client, Prompt, Row, build_prompt
from promptolution.optimizers.capo import CAPO
from promptolution.tasks.reward_tasks import RewardTask
from promptolution.utils.formatting import extract_from_tag
from promptolution.utils.prompt import Prompt as CapoPrompt
from promptolution.utils.prompt_creation import create_prompt_variation
from promptolution.utils.templates import CAPO_FEWSHOT_TEMPLATE, DEFAULT_SYS_PROMPT

POPULATION_SIZE = 10
CROSSOVER_COUNT = 4
MAX_DEMONSTRATIONS = 16
BLOCK_COUNT = 2
MINIMUM_STEP_COUNT = 2
DEFAULT_BLOCK_SIZE = 30
PROPOSALS_PER_STEP = 2 * CROSSOVER_COUNT  # a crossover and a mutation for each offspring


def compute_block_size(request_budget: int) -> int:
    """Return the largest block size with which MINIMUM_STEP_COUNT steps fit `request_budget`."""
    proposal_count = POPULATION_SIZE - 1 + MINIMUM_STEP_COUNT * PROPOSALS_PER_STEP
    candidate_count = POPULATION_SIZE + MINIMUM_STEP_COUNT * CROSSOVER_COUNT
    block_size = (request_budget - proposal_count) // (candidate_count * BLOCK_COUNT)
    return max(2, min(DEFAULT_BLOCK_SIZE, block_size))  # the t-test needs two rows


def parse_proposal(reply: str) -> str:
    """Return the text in the <prompt> tags of `reply`, or all its text if that is empty."""
    return extract_from_tag(reply, "<prompt>", "</prompt>") or re.sub("</?prompt>", "", reply)


def format_few_shot(row: Row) -> str:
    """Return the string in which CAPO stores `row` as a demonstration."""
    return CAPO_FEWSHOT_TEMPLATE.replace("<input>", row["input"]).replace("<output>", row["target"])


class Proposer:
    """The server's proposer, with the interface of promptolution's `BaseLLM`."""

    tokenizer = None  # the length penalty then counts words

    def __init__(self, client: Client) -> None:
        self._client = client
        self.request_count = 0

    def get_response(self, texts: list[str]) -> list[str]:
        system_message = {"role": "system", "content": DEFAULT_SYS_PROMPT}
        chats = [[system_message, {"role": "user", "content": text}] for text in texts]
        self.request_count += len(chats)
        return [parse_proposal(reply) for reply in self._client.request_proposals(chats)]


class Predictor:
    """The server's black box. Its predictions are the scores, which `ServerTask` passes through."""

    extraction_description = ""

    def __init__(self, client: Client, rows: list[Row], llm: Proposer) -> None:
        self.llm = llm
        self._client = client
        self._row_by_input = {row["input"]: row for row in rows}
        self._row_by_few_shot = {format_few_shot(row): row for row in rows}
        self.prompt_by_text: dict[str, Prompt] = {}

    def register_prompt(self, prompt: CapoPrompt) -> None:
        """Record the instruction and demonstrations of `prompt`; `predict` gets only its text."""
        rows = [self._row_by_few_shot[few_shot] for few_shot in prompt.few_shots]
        pairs = [(row["input"], row["target"]) for row in rows]
        self.prompt_by_text[str(prompt)] = build_prompt(prompt.instruction, pairs)

    def predict(
        self, prompts: list[str], xs: list[str], system_prompts: object = None
    ) -> tuple[list[float], list[str]]:
        outcomes = self._client.score_batch(
            (self.prompt_by_text[prompt], self._row_by_input[text])
            for prompt, text in zip(prompts, xs, strict=True)
        )
        return [item["score"] for item in outcomes], [item["reply"] for item in outcomes]


class ServerTask(RewardTask):
    """A task that registers each prompt with the predictor before it is evaluated."""

    def evaluate(self, prompts: list[CapoPrompt], predictor: Predictor, **options: Any) -> Any:
        for prompt in prompts:
            predictor.register_prompt(prompt)
        return super().evaluate(prompts, predictor, **options)


class BestPromptReporter:
    """A CAPO callback that reports each step's best prompt, and stops if no further step fits."""

    def __init__(self, client: Client, request_budget: int) -> None:
        self._client = client
        self._request_budget = request_budget
        self._has_stopped = False

    def on_step_end(self, optimizer: CAPO) -> bool:
        self._client.report_best(optimizer.predictor.prompt_by_text[str(optimizer.prompts[0])])
        request_count = len(optimizer.task.eval_cache) + optimizer.meta_llm.request_count
        minimum_step_cost = PROPOSALS_PER_STEP + CROSSOVER_COUNT * optimizer.task.n_subsamples
        self._has_stopped = request_count + minimum_step_cost > self._request_budget
        return not self._has_stopped

    def on_train_end(self, optimizer: CAPO) -> None:
        if not self._has_stopped:
            raise RuntimeError("CAPO caught an exception in a step. Its traceback is above.")


def run_capo(client: Client) -> list[CapoPrompt]:
    """Optimise the server's task."""
    task = client.fetch_task()
    instruction = task["instruction"]
    client.report_best(build_prompt(instruction))
    random.seed(task["seed"])  # CAPO uses both global generators
    np.random.seed(task["seed"])
    warnings.filterwarnings("ignore", "Precision loss")  # the t-test on equal scores
    proposer = Proposer(client)
    variations = create_prompt_variation([instruction] * (POPULATION_SIZE - 1), proposer)
    return CAPO(
        predictor=Predictor(client, task["rows"], proposer),
        task=ServerTask(
            pd.DataFrame(task["rows"]),
            reward_function=float,
            x_column="input",
            y_column="target",
            task_description=instruction,
            n_subsamples=compute_block_size(task["request_budget"]),
            eval_strategy="sequential_block",
            seed=task["seed"],
        ),
        meta_llm=proposer,
        initial_prompts=[instruction, *variations],
        crossovers_per_iter=CROSSOVER_COUNT,
        upper_shots=MAX_DEMONSTRATIONS,
        max_n_blocks_eval=BLOCK_COUNT,
        create_fs_reasoning=False,
        callbacks=[BestPromptReporter(client, task["request_budget"])],
    ).optimize(n_steps=task["request_budget"])


if __name__ == "__main__":
    run_capo(Client(sys.argv[1]))
