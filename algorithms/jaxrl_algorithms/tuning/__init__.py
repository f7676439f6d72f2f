"""What exists only for speed. The algorithms mean the same without it.

docs/speed.md gives what each piece buys.
"""
