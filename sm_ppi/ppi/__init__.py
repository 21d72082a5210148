"""Prediction-powered estimation: the estimating equations and their one debiasing step."""
