"""Reading source code for cache keys: what a job can run, and what of that can change a result."""
