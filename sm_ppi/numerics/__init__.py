"""Blocks of rows, linear algebra and solvers. Nothing here knows a table or a model."""
