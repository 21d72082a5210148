"""Each model's estimating equation: its fit and its linearization, and nothing else."""
