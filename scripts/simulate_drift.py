"""Simulate the test that decides whether stored replies still come from the live model."""

import random
from statistics import fmean

from acing_cli.inference.drift import DriftTest
from acing_cli.models.base import Reply

LABELS = ("billing", "shipping", "returns")
TRIAL_COUNT = 2000


def simulate_trial(
    rng: random.Random, changed_share: float, noise: float
) -> tuple[bool, bool, int]:
    """Return whether a change is declared, whether a test avoids the cache, and the requests.

    The model's label has changed on `changed_share` of the rows. With probability `noise`, any
    reply, stored or fresh, is a random label.
    """
    labels = {str(index): LABELS[rng.random() < changed_share] for index in range(100)}
    sent_keys = []

    def sample_reply(label: str) -> Reply:
        return Reply(rng.choice(LABELS) if rng.random() < noise else label, "stop", 1, 1, "m")

    def resend_requests(keys: list[str], is_repeat: bool) -> dict[str, Reply]:
        sent_keys.extend(keys)
        return {key: sample_reply(labels[key]) for key in keys}

    test = DriftTest()
    test.compare_replies({key: sample_reply(LABELS[0]) for key in labels}, resend_requests)
    has_changed = test.conclude_test()
    return has_changed, has_changed or test.is_noisy, len(sent_keys)


def main() -> None:
    """Print a Markdown table."""
    rng = random.Random(0)
    print("| Rows changed | Random replies | Change declared | Tests not cached | Mean requests |")
    print("|---|---|---|---|---|")
    for changed_share in (0, 0.2, 0.4):
        for noise in (0, 0.05, 0.5):
            trials = [simulate_trial(rng, changed_share, noise) for _ in range(TRIAL_COUNT)]
            *rates, request_count = map(fmean, zip(*trials, strict=True))
            shares = " | ".join(f"{share:.0%}" for share in (changed_share, noise, *rates))
            print(f"| {shares} | {request_count:.0f} |")


if __name__ == "__main__":
    main()
