"""Many runs from one command: expanding overrides into cells, launching them, paper tables."""
