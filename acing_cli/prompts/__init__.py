"""Prompt templates, constraints and leakage checks."""
