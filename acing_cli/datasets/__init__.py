"""Examples, file readers, splits and groups."""
