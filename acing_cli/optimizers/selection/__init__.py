"""Choosing the best of several prompts under a request budget."""
