"""A terminal with one line a job, and errors as their message. Snakemake's log file keeps all."""

import logging
import sys
from collections.abc import Callable

from frozencal.runtime.job import BAD_INPUT_STATUS, read_error

_CHATTER = (
    *("Select jobs to execute", "Execute ", "Removing output files of failed job", "Waiting for"),
    *("Complete log", "Job failed, going on", "Shutting down", "Exiting because a job"),
    "Activating conda environment",
)


class Console(logging.Filter):
    def __init__(self, describe: Callable[[str], str]) -> None:
        """`describe` names the job that writes a given log."""
        super().__init__()
        self._describe = describe
        self._names: dict[int, str] = {}
        self._finished = ""
        self.errors: dict[str, None] = {}

    def install(self, logger: logging.Logger) -> None:
        for handler in logger.handlers:
            if handler.name == "DefaultStreamHandler" and not logger.isEnabledFor(logging.DEBUG):
                handler.addFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        fields, text = vars(record), str(record.msg or "")
        match str(fields.get("event")):
            case "job_info":
                logs = list(fields["log"])
                self._names[fields["jobid"]] = self._describe(logs[0]) if logs else ""
            case "job_finished":
                self._finished = self._names.get(fields.get("job_id", -1), "")
            case "progress":
                done, total = fields["done"], fields["total"]
                line = f"[{done:>{len(str(total))}}/{total}] {self._finished or 'done'}"
                print(line, file=sys.stderr)
            case "job_error":
                return not self._explain(list(fields["log"]))
            case "group_error":
                jobs = fields["job_error_info"]
                return not self._explain([log for job in jobs for log in job["log"]])
            case "job_started" | "group_info" | "shellcmd":
                pass
            case _:
                is_explained = f"exit status {BAD_INPUT_STATUS}" in text or (
                    bool(self.errors) and "At least one job did not complete" in text
                )
                return not (is_explained or text.startswith(_CHATTER))
        return False

    def _explain(self, logs: list[str]) -> bool:
        """Keep the errors in `logs` for the end of the run, and say whether there were any."""
        found = {log: error for log in logs if (error := read_error(log))}
        for log, error in found.items():
            if error not in self.errors:
                print(f"Failed: {self._describe(log)}", file=sys.stderr)
            self.errors[error] = None
        return bool(found)
