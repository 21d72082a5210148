"""Replicable tests from random splits, by rank-transformed subsampling."""
