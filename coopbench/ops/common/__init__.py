"""What the operations share: planning over rows, the groups of threads that take them, and their tuning."""
