"""The workflow over the library: files, keys, and running under Snakemake.

Each file in rules/ has a module of its name here, with its stages and the code that plans them.
Every job's command imports this file, so it imports nothing.
"""

ERROR_MARK = "Stopped: "  # in a job's log, before the message for the user
