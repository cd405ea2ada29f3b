"""Settings, identities, budgets, errors and utilities that all other packages use."""
