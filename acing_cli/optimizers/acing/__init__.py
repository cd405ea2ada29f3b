"""ACING: an actor-critic over soft prompts."""
