"""Reports that compare many runs."""
