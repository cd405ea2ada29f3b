"""Run planning, execution and result construction."""
