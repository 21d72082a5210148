"""Formulas, frames and arrays, turned into checked numeric rows."""
