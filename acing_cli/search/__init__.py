"""The interface between an optimiser and the models: proposing, scoring and charging."""
