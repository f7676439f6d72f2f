"""What every worker is made of, wherever it runs, and the workers of this machine."""
