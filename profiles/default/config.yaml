# Always applied, on top of any --profile, so it holds only what every run needs.
rerun-triggers: [mtime] # settings and code are in the paths of cached files
rerun-incomplete: true
keep-going: true
scheduler: greedy # `--scheduler ilp` works too; docs/performance.md compares them
