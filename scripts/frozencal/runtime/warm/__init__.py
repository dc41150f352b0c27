"""Short jobs fork from a process that has imported their libraries, which takes them seconds.

`folder` is Snakemake's side, `client` is what a job's command runs, and `server` forks.
A server lasts for one run, and there is one for each Python (so one for each conda env).
"""

FOLDER_VARIABLE = "FROZENCAL_WARM_FOLDER"
LIFELINE = "lifeline"  # a pipe in that folder, which closes when Snakemake ends in any way
STARTED, REFUSED = b"+", b"-"  # the server's first answer; the job's status follows
