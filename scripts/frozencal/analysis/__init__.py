"""From predictions to scores, tests and tables."""
