"""Valid inference with machine-predicted variables and random data splits, for statsmodels."""

__version__ = "0.1.0"
