"""Models and tasks whose scores in a table can be computed by hand."""

import hashlib
import json
import re
from pathlib import Path

from acing_cli.core.hashing import compute_digest
from acing_cli.models.base import InProcessModel, Reply
from acing_cli.testing.synthetic import SyntheticDecoder

TARGET = "red fox"
WRONG_REPLY = "red"  # F1 is 2/3, and exact match 0
TEST_SIZE = 10
BEST_TOKEN_COUNTS = {"alpha": 5, "beta": 10}  # on validation, by task
CORRECT_ROW_COUNTS = {3: 10, 5: 8, 10: 6}  # on the test, by soft-token count
HUMAN_CORRECT_ROW_COUNT = 5


class TemperatureDecoder(SyntheticDecoder):
    temperature: float = 0


class SettingsDecoder(TemperatureDecoder):
    """Writes its soft-token count, and its temperature in tenths, into the instruction."""

    def decode(self, prompts, seeds, stop_rule):
        settings = f"tokens={prompts.soft_tokens} temperature={round(10 * self.temperature)}"
        return [f" use {settings} {compute_digest(row.tolist())}" for row in prompts.latents]


class ScriptedBlackBox(InProcessModel):
    """Validation prefers BEST_TOKEN_COUNTS, although three tokens are the best on the test.

    The test loses a row for each 0.5 of temperature, and two for each repetition. The model
    "strong" gains one.
    """

    model: str = "weak"

    @property
    def address(self):
        return "scripted"

    def generate_replies(self, requests):
        for index, request in enumerate(requests):
            text = TARGET if self._is_correct(request) else WRONG_REPLY
            yield index, Reply(text, "stop", 1, 1, self.model)

    def _is_correct(self, request):
        text = request.messages[-1]["content"]
        task, split, row_index = re.search(r"(\w+) (induce|execute) (\d+)", text).groups()
        settings = re.search(r"tokens=(\d+) temperature=(\d+)", text)
        if split == "induce":
            return bool(settings) and int(settings[1]) == BEST_TOKEN_COUNTS[task]
        row_count = HUMAN_CORRECT_ROW_COUNT
        if settings:
            row_count = CORRECT_ROW_COUNTS[int(settings[1])] - int(settings[2]) // 5
        return int(row_index) < row_count - request.repetition + (self.model == "strong")


def write_scripted_configs():
    """Write the configs and data into the working directory, and return the arguments for them."""
    configs = {
        "decoder/scripted": {"_target_": f"{__name__}.SettingsDecoder", "temperature": 0},
        "black_box/scripted": {"_target_": f"{__name__}.ScriptedBlackBox", "model": "weak"},
    }
    for name in BEST_TOKEN_COUNTS:
        task = configs[f"task/{name}"] = {
            "_target_": "acing_cli.BenchmarkTask",
            "name": name,
            "files": f"{name}-{{split}}.json",
            "metric": "f1",
            "human_instruction": "Name the animal.",
        }
        for split in ("induce", "execute"):
            rows = {i: {"input": f"{name} {split} {i}", "output": TARGET} for i in range(TEST_SIZE)}
            content = json.dumps({"examples": rows}).encode()
            Path(f"{name}-{split}.json").write_bytes(content)
            task[f"{split}_sha256"] = hashlib.sha256(content).hexdigest()
    for name, config in configs.items():
        path = Path("conf", f"{name}.yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(config))
    return [
        *("decoder=scripted", "black_box=scripted", "tracker=none", "data_source=."),
        *("budget.queries=2", "hydra.sweeper.ask=never", "--config-dir=conf"),
    ]
