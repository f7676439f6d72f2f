"""Evaluation, statistics and plots."""
