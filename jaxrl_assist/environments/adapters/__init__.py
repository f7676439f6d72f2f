"""Other libraries' JAX environments as tasks. Each module has `names()` and `make`."""
