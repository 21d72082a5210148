"""The prediction-powered models: thin classes over an equation."""
