"""Terminal output, HTML pages, exported tables and experiment tracking."""
