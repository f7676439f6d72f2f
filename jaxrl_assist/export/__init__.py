"""Policies as files that run with NumPy alone."""
