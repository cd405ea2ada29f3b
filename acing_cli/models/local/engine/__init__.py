"""A decode engine for causal models: continuous batching over a static, paged key-value cache."""
