# One machine with 16 GB of memory and at most one GPU.
cores: all
resources:
  mem_mb: 12000
retries: 0
