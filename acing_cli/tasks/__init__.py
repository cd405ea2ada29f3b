"""Examples, splits, prompts and metrics: what is to be done, and how an answer is marked."""
