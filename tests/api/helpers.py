"""Distinct inputs, and a scripted proposer, which improves a prompt only if feedback reaches it."""

import random
import re

WORDS = ["".join(random.Random(n).choices("bcdfghlmnprstaeiou", k=5 + n % 7)) for n in range(90)]


def propose_from_feedback(request, rules):
    """Add the rule of each pattern in `rules` that `request` contains, in the requested format."""
    current = re.search(r"<current>\n(.*?)\n</current>", request, re.DOTALL)
    current_text = current[1] if current else "Answer."
    additions = [
        rule
        for pattern, rule in rules.items()
        if re.search(pattern, request, re.DOTALL) and rule not in current_text
    ]
    if "<old>" in request:
        return "\n".join(f"<old></old>\n<new>{rule}</new>" for rule in additions) or "No change."
    return " ".join([current_text, *additions])
