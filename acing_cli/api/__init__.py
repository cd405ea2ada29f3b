"""`acing_cli.optimize`, the entry point for scripts and notebooks."""
