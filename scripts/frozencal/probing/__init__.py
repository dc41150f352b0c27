"""Linear probes, trained a whole grid at a time."""
