"""Decoders and black boxes. Importing these modules loads no model and no model library."""
