"""Learners, their seeds, and predictions out of fold."""
