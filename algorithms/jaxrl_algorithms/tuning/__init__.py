"""What exists only for speed. Every result holds without it."""
