# Always applied, on top of any --profile, so it holds only what every run needs.
rerun-triggers: [mtime] # settings and code are in the paths of cached files
rerun-incomplete: true
keep-going: true
nolock: true # runs claim their files themselves (scripts/frozencal/workflow/live_runs.py)
scheduler: greedy # `--scheduler ilp` works too; the benchmark `scheduler` compares them

# Snakemake runs nothing without `--cores`, not even `plan`. A profile or `--jobs` has its own idea.
__use_yte__: true
__definitions__:
  - import os, sys
  - is_limited = any(word.startswith(("--profile", "--jobs", "-j")) for word in sys.argv)
?if not is_limited and "SNAKEMAKE_PROFILE" not in os.environ:
  cores: all
