"""The bill of a `race` search with a 2,000-token prompt, beside that of release 0.5.0.

Both run with one request cap against `billing_server.py`. The task and the models are simulated,
so the figures show billing mechanics and nothing about a real model.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmark_support import extract_release, print_row
from billing_server import BillingServer

COMMON_OVERRIDES = """
    task=file task.path=tickets.csv task.input=text task.target=label task.test_size=100
    task.instruction_file=prompt.txt black_box=openai decoder=openai optimizer=race
    budget.requests=1000 tracker=none cache_dir=null output_dir=run
"""
# Without these, the models reject the requests of release 0.5.0.
RELEASE_SETTINGS = ["length_parameter=max_completion_tokens", "parameters.reasoning_effort=none"]
LATENCY_SECONDS = 0.02  # so that concurrent requests overlap, and cannot read each other's writes
CASES = [("gpt-6-luna", "default"), ("gpt-6-luna", "flex"), ("gpt-5.4-mini", "default")]

LABELS = ["billing", "login", "shipping", "refund"]
TOPIC_COUNT = 60
FIRST_LINE = f"Route the ticket to one of: {', '.join(LABELS)}.\n"
PROMPT = FIRST_LINE + "".join(
    f"Guideline {number}: read the whole ticket, stay factual, and reveal no notes.\n"
    for number in range(100, 205)
)


def generate_reply(text: str) -> str:
    """The black box knows a third of the topics, and the proposer writes rules for others."""
    topics = [int(topic) for topic in re.findall(r"is about topic(\d+)", text)]
    if text.startswith(FIRST_LINE):
        is_known = topics[-1] % 3 == 0 or f"Send topic{topics[-1]} to" in text
        return LABELS[(topics[-1] + (not is_known)) % len(LABELS)]
    unknown_topics = [topic for topic in topics if topic % 3 and f"Send topic{topic} " not in text]
    rules = [f"Send topic{topic} to {LABELS[topic % len(LABELS)]}." for topic in unknown_topics[:2]]
    if "<new>" in text:
        return "\n".join(f"<old></old>\n<new>{rule}</new>" for rule in rules) or "No change."
    return PROMPT + "\n".join(rules)


def measure_bill(command: list[str], model_settings: list[str]) -> tuple[float, int, float]:
    """Run one search; return the bill in dollars, the request count and the reported cost."""
    rows = (
        f"Ticket {number} is about topic{number % TOPIC_COUNT},{LABELS[number % len(LABELS)]}\n"
        for number in range(400)
    )
    with (
        BillingServer("openai", generate_reply, LATENCY_SECONDS) as server,
        tempfile.TemporaryDirectory() as directory,
    ):
        Path(directory, "tickets.csv").write_text("text,label\n" + "".join(rows))
        Path(directory, "prompt.txt").write_text(PROMPT)
        overrides = [
            f"{role}.{setting}"
            for role in ("black_box", "decoder")
            for setting in (*model_settings, f"base_url={server.url}")
        ]
        overrides = [f"+{each}" if ".parameters." in each else each for each in overrides]
        arguments = [*command, *COMMON_OVERRIDES.split(), *overrides]
        subprocess.run(arguments, cwd=directory, check=True, capture_output=True)
        result = json.loads(Path(directory, "run", "result.json").read_text())
    return float(server.usd), len(server.bodies), result["usage"]["paid_usd"]


def print_comparison() -> None:
    """Print the ratio of the costs per request, for each model and tier."""
    with tempfile.TemporaryDirectory() as directory:
        release_command = extract_release(Path(directory))
        release_bills = {
            model_name: measure_bill(release_command, [f"model={model_name}", *RELEASE_SETTINGS])
            for model_name in dict(CASES)
        }
    for model_name, tier in CASES:
        release_usd, release_count, _ = release_bills[model_name]
        settings = [f"model={model_name}", "provider=openai", f"tier={tier}"]
        usd, request_count, reported_usd = measure_bill(
            [sys.executable, "-m", "acing_cli"], settings
        )
        ratio = (usd / request_count) / (release_usd / release_count)
        print_row(
            f"{model_name}, tier={tier}",
            f"{ratio:.2f}x 0.5.0",
            "0.50x" if model_name == "gpt-6-luna" else "none",
            f"${usd:.4f} for {request_count} requests (reported: ${reported_usd:.4f}); "
            f"0.5.0: ${release_usd:.4f} for {release_count}",
        )


if __name__ == "__main__":
    print_comparison()
