"""Metrics, objectives and statistics."""
