"""`optimizer=race`; docs/methods/race.md describes it."""
