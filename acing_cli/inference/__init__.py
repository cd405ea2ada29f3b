"""Model requests: deduplication, caching, retries and usage accounting."""
