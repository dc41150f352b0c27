"""Scores of a model's probabilities on one set."""
