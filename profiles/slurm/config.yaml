# Add your account and partition, e.g. --default-resources slurm_account=A slurm_partition=P,
# and set `device: cuda` in the experiment's config to ask for one GPU a job.
executor: slurm
jobs: 200
cores: 8 # the most that one job asks for
local-cores: 2
retries: 2 # memory and time grow with each attempt
latency-wait: 60
group-components:
  short_cells: 20 # they take turns in one allocation, and share one start-up
