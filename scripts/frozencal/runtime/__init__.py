"""What surrounds a job or a run: logs, progress, GPU assignment and locks."""

ERROR_MARK = "Stopped: "  # in a job's log, before the message for the user
