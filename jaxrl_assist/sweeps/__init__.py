"""Searches of hyperparameters by seeds. `search.sweep` is the way in."""
