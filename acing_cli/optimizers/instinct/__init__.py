"""INSTINCT: a neural bandit over decoder hidden states."""
