"""Evaluation of prompts on examples."""
