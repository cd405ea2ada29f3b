from difflib import SequenceMatcher


def score(answer: str, target: str) -> float:
    """1 for the right word, and up to a half for one that is spelt nearly like it."""
    likeness = SequenceMatcher(None, answer.strip(" .").lower(), target).ratio()
    return 1.0 if likeness == 1 else likeness / 2
