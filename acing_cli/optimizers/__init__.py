"""One file per method. Those that need torch import it only once they search."""
