"""Quantised and pre-packed linear layers for CPUs."""
