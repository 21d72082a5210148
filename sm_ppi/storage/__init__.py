"""Saved results. docs/saved-files.md describes the formats."""
