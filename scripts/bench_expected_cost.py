"""The plan's expected cost beside the bill, on the examples, and the cost of `continue_from`.

The server is `billing_server.py`. Its models are scripted: the black box knows each row's answer
with a probability that grows with the rules in its prompt, and the proposer writes such rules.
"""

import re
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmark_support import print_row
from billing_server import BillingServer

from acing_cli import Run
from acing_cli.compose import compose_run
from acing_cli.core.hashing import derive_rng
from acing_cli.runs.expected_usage import estimate_expected_usage

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
TASKS = {
    "tickets": [
        *("task=file", f"task.path={EXAMPLES}/tickets/tickets.xlsx", "task.input='ticket text'"),
        *("task.target=team", "task.skip_incomplete=true", "task.instruction_role=system"),
        f"task.instruction_file={EXAMPLES}/tickets/prompt.txt",
    ],
    "built-in": ["task=example"],
}
CASES = [
    ("tickets", "optimizer=race"),
    ("tickets", "optimizer=race budget.usd=0.1"),
    ("tickets", "optimizer=race budget.usd=2"),
    ("tickets", "optimizer=race budget.requests=1000 optimizer.shots=auto"),
    ("tickets", "optimizer=race budget.requests=1200 optimizer.objective=cost"),
    ("built-in", "optimizer=race budget.requests=1000"),
    ("built-in", "optimizer=ape"),
]
RULE_COUNT = 8


class ScriptedModels:
    """Answers the rows in `targets`, and takes any other request for the proposer's."""

    def __init__(self) -> None:
        self.targets: dict[str, str] = {}

    def generate_reply(self, text: str) -> str:
        """Return the black box's answer or a proposal."""
        ending = text.removesuffix("\nOutput:")
        row = max((row for row in self.targets if ending.endswith(row)), key=len, default=None)
        if row is None:
            number = derive_rng(text).integers(2 * RULE_COUNT)
            rule = f"Rule {number}: when a ticket mentions two topics, route it by the request."
            return f"<old></old><new>{rule}</new>" if "<new>" in text else rule
        rule_number = derive_rng(row).integers(1, RULE_COUNT + 8)  # the higher ones need no rule
        is_known = rule_number > RULE_COUNT or re.search(rf"Rule {rule_number}:", text)
        return self.targets[row] if is_known else "unknown"


def build_run(server: BillingServer, models: ScriptedModels, *overrides: str) -> Run:
    """Return a run on `server`, and teach `models` its rows."""
    model_overrides = [
        override
        for role in ("black_box", "decoder")
        for override in (
            f"{role}=openai",
            f"{role}.provider=openai",
            f"{role}.base_url={server.url}",
        )
    ]
    run = compose_run(*model_overrides, "tracker=none", "cache_dir=null", *overrides)
    splits = run.make_plans()[0].loaded_splits
    models.targets = {e.input.strip(): e.targets[0] for e in (*splits.validation, *splits.test)}
    return run


def print_expected_cost(task_name: str, overrides: str) -> None:
    """Print the ratio of the expected cost to the server's bill."""
    models = ScriptedModels()
    with BillingServer("openai", models.generate_reply) as server:
        run = build_run(server, models, *TASKS[task_name], *overrides.split())
        expected = estimate_expected_usage(run.make_plans()[0]).usage
        run.execute()
    print_row(
        f"expected cost, {task_name}",
        f"{expected.usd / float(server.usd):.2f}x bill",
        "0.5x to 2x",
        f"{overrides}: ${expected.usd:.4f} for {expected.requests:,.0f} requests; "
        f"billed ${float(server.usd):.4f} for {len(server.bodies):,}",
    )


def print_continuation_cost() -> None:
    """Print the requests that a continued run sends for its additional search."""
    models = ScriptedModels()
    overrides = [*TASKS["tickets"], "optimizer=race"]
    with BillingServer("openai", models.generate_reply) as server:
        first = build_run(server, models, *overrides, "budget.queries=10").execute()
        first_count = len(server.bodies)
        overrides += ["budget.queries=68", f"continue_from={first.folder}"]
        second = build_run(server, models, *overrides).execute()
    usage = second["usage"]
    print_row(
        "continue_from",
        f"{len(server.bodies) - first_count:,} requests",
        "none",
        f"for {usage['queries']} queries of 20, {usage['draws']} proposals and a test of "
        f"{second['test']['size']} rows; test score {first['test']['score']:.2f}, then "
        f"{second['test']['score']:.2f}",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for case in CASES:
            print_expected_cost(*case)
        print_continuation_cost()
