"""Bayesian optimisation over soft prompts: InstructZero and its robust variant."""
