"""Run DSPy's MIPROv2 until the request budget is exhausted: python run_miprov2.py BASE_URL

It runs with `auto="light"`, the default: 3 instructions (the first is the user's), 6 sets of
demonstrations, and a proposer that sees a dataset summary, demonstrations and a tip.
Demonstrations are sent as chat turns, as DSPy's own adapter sends them. These settings differ:

- MAX_LABELED_DEMONSTRATIONS. The default is 4, and the study's black box gains from more. This is
  the default of DSPy's `BootstrapFewShot`.
- Validation. With the preset's 100 rows, the first candidate can be returned after about 400
  requests. Here the size is the largest with which the user's prompt and the preset's 10 trials
  fit the budget, up to 50; at such sizes DSPy evaluates every trial on all rows.
- A trial that repeats a combination is free, so it does not count among the 10: trials continue
  until the budget is exhausted.
- TRAINING_SIZE bounds the requests for bootstrapping, which tries rows until enough are correct,
  and limits the dataset summary to 4 proposer calls instead of 11.
- `program_aware_proposer` is off. It would triple the calls per instruction, to describe a
  program that is a single `Predict`.
- A proposal without DSPy's field markers is accepted, and is not requested again as JSON.
"""

import json
import re
import sys
import threading
from typing import Any

import dspy
from client import Client, Outcome, Prompt, Row, build_prompt, exit_on_exception
from dspy.adapters.base import prompt_to_openai_messages
from dspy.teleprompt.mipro_optimizer_v2 import MIN_MINIBATCH_SIZE
from dspy.utils.callback import BaseCallback
from tqdm import tqdm

MAX_BOOTSTRAPPED_DEMONSTRATIONS = 4
MAX_LABELED_DEMONSTRATIONS = 16
TRAINING_SIZE = 30
BOOTSTRAP_REQUEST_ESTIMATE = 48  # about 12 correct replies are needed; this is at accuracy 0.25
PROPOSAL_COUNT = 7  # 4 for the dataset summary and 3 for instructions
EVALUATION_COUNT = 11  # the user's prompt and the 10 trials of auto="light"
MAX_TRIAL_COUNT = 100  # ends a run whose trials only repeat combinations
FIELD_MARKER = re.compile(r"\[\[\s*#*\s*(\w+)\s*#*\s*\]\]")


def compute_validation_size(request_budget: int) -> int:
    """Return the largest validation size with which EVALUATION_COUNT fits `request_budget`."""
    size = (request_budget - BOOTSTRAP_REQUEST_ESTIMATE - PROPOSAL_COUNT) // EVALUATION_COUNT
    return max(1, min(MIN_MINIBATCH_SIZE, size))


def parse_field(reply: str, field_name: str) -> str:
    """Return the section `field_name` of `reply`, or else its first non-empty section."""
    preamble, *parts = map(str.strip, FIELD_MARKER.split(reply))
    names, sections = parts[::2], parts[1::2]
    matches = [text for name, text in zip(names, sections, strict=True) if name == field_name]
    return next(filter(None, [*matches, preamble, *sections]), "")


def convert_prompt(signature: type[dspy.Signature], demos: list[dspy.Example]) -> Prompt:
    """Return the server's form of a predictor's instruction and demonstrations."""
    return build_prompt(signature.instructions, [(demo["text"], demo["label"]) for demo in demos])


class BlackBox:
    """The server's black box, with a cache so that DSPy can read a batch one row at a time."""

    def __init__(self, client: Client, rows: list[Row]) -> None:
        self._client = client
        self._row_by_input = {row["input"]: row for row in rows}
        self._outcomes: dict[tuple[str, str], Outcome] = {}
        self._scores: dict[tuple[str, str], float] = {}

    def request_replies(self, prompt: Prompt, inputs: list[str]) -> list[str]:
        """Return the reply to each of `inputs`, and request the uncached ones in one batch."""
        key = json.dumps(prompt)
        missing = [text for text in inputs if (key, text) not in self._outcomes]
        outcomes = self._client.score_batch((prompt, self._row_by_input[text]) for text in missing)
        for text, outcome in zip(missing, outcomes, strict=True):
            self._outcomes[key, text] = outcome
            self._scores[text, outcome["reply"]] = outcome["score"]
        return [self._outcomes[key, text]["reply"] for text in inputs]

    @exit_on_exception()
    def get_score(
        self, example: dspy.Example, prediction: dspy.Prediction, trace: object = None
    ) -> float:
        """Return the server's score for `prediction`. This is the DSPy metric."""
        return self._scores[example.text, prediction.label]


class ServerAdapter(dspy.ChatAdapter):
    """Sends the task program's calls to the black box, and all others to the proposer."""

    def __init__(self, client: Client, black_box: BlackBox) -> None:
        super().__init__()
        self._client = client
        self._black_box = black_box

    @exit_on_exception()
    def __call__(
        self,
        lm: dspy.BaseLM,
        lm_kwargs: dict[str, Any],
        signature: type[dspy.Signature],
        demos: list[dspy.Example],
        inputs: dict[str, Any],
    ) -> list[dict[str, str]]:
        [field_name] = signature.output_fields
        if lm.model == "black_box":
            prompt = convert_prompt(signature, demos)
            return [{field_name: self._black_box.request_replies(prompt, [inputs["text"]])[0]}]
        chat = prompt_to_openai_messages(self.format(signature, demos, inputs))
        return [{field_name: parse_field(self._client.request_proposals([chat])[0], field_name)}]


class BestPromptReporter(BaseCallback):
    """Requests each evaluation as one batch, and reports the best program by MIPROv2's rule."""

    def __init__(self, client: Client, black_box: BlackBox) -> None:
        self._client = client
        self._black_box = black_box
        self._best_score = float("-inf")

    @exit_on_exception()
    def on_evaluate_start(self, call_id: str, instance: object, inputs: dict[str, Any]) -> None:
        self._prompt = convert_prompt(inputs["program"].signature, inputs["program"].demos)
        self._black_box.request_replies(self._prompt, [row.text for row in inputs["devset"]])

    @exit_on_exception()
    def on_evaluate_end(
        self, call_id: str, outputs: Any, exception: Exception | None = None
    ) -> None:
        if exception is not None:
            raise exception
        if outputs.score > self._best_score:
            self._best_score = outputs.score
            self._client.report_best(self._prompt)


class BudgetLimitedMiprov2(dspy.MIPROv2):
    """MIPROv2 whose trials end with the request budget."""

    def _set_num_trials_from_num_candidates(self, *arguments: object) -> int:
        return MAX_TRIAL_COUNT


def run_miprov2(client: Client) -> dspy.Predict:
    """Optimise the server's task."""
    task = client.fetch_task()
    client.report_best(build_prompt(task["instruction"]))
    black_box = BlackBox(client, task["rows"])
    tqdm.set_lock(threading.RLock())  # the default is a semaphore, which `os._exit` would leak
    dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=False)
    dspy.configure(
        adapter=ServerAdapter(client, black_box), callbacks=[BestPromptReporter(client, black_box)]
    )
    examples = [
        dspy.Example(text=row["input"], label=row["target"]).with_inputs("text")
        for row in task["rows"]
    ]
    return BudgetLimitedMiprov2(
        metric=black_box.get_score,
        # These have no engine and open no connection. `ServerAdapter` reads only their names.
        prompt_model=dspy.BaseLM("proposer"),
        task_model=dspy.BaseLM("black_box"),
        max_bootstrapped_demos=MAX_BOOTSTRAPPED_DEMONSTRATIONS,
        max_labeled_demos=MAX_LABELED_DEMONSTRATIONS,
        auto="light",
        num_threads=1,
        seed=task["seed"],
    ).compile(
        dspy.Predict(dspy.Signature("text -> label", task["instruction"])),
        trainset=examples[:TRAINING_SIZE],
        valset=examples[TRAINING_SIZE:][: compute_validation_size(task["request_budget"])],
        program_aware_proposer=False,
    )


if __name__ == "__main__":
    run_miprov2(Client(sys.argv[1]))
