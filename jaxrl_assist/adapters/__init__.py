"""Other libraries' JAX environments as tasks."""
