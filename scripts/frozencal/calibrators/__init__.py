"""Post-hoc calibrators: maps from logits to better logits, fitted on validation."""
