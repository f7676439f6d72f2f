"""Asynchronous collection, for the off-policy algorithms on a bridge."""
