"""Environments by name, and adapters for other libraries' environments."""
