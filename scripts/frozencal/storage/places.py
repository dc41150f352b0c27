"""Where results go, from the working directory."""

RESULTS = "results"
CACHE = f"{RESULTS}/cache"
