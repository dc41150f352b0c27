"""Readers of a user's own folders, label tables and feature files."""
