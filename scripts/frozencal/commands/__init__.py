"""What the `frozencal` command does."""
