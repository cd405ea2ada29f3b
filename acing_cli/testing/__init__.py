"""Stand-ins with a known optimum, for testing and benchmarking optimisers without any model."""
