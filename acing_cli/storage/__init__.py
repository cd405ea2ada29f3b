"""Stored formats: the journal, the cache and the result."""
