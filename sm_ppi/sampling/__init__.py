"""The sample, its units and its design: weights, label probabilities and absorbed effects."""
