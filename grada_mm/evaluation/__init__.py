"""Scores: the only code that reads the labels of the target."""
