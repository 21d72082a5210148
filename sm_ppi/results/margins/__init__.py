"""Marginal effects: of which variables, at which rows, and with what covariance."""
