"""What surrounds a job or a run: logs, progress, GPU assignment and locks."""
