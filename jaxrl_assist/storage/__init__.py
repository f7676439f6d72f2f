"""What is kept on disk: run folders, checkpoints, metrics and policy files."""
