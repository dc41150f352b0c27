"""A terminal with one line a job, and errors as their message. Snakemake's log file keeps all."""

import atexit
import logging
import os
import signal
import sys
from collections.abc import Iterable

from frozencal.findings import Finding
from frozencal.plan.jobs import Job
from frozencal.runtime.job import read_error
from frozencal.runtime.usage import read_usage

_INTERRUPTED = b"\nInterrupted. Run the same command to go on; finished work is kept.\n"
_INTERRUPTED_STATUS = 130


class Console(logging.Filter):
    """Decides by each record's event and level what Snakemake's own handler may print."""

    def __init__(self) -> None:
        super().__init__()
        self.was_interrupted = False
        self._names: dict[str, str] = {}  # of planned jobs, by their logs
        self._started: dict[int, tuple[str, str]] = {}  # each job's name and log, by its id
        self._last_finished = ("", "")
        self._errors: dict[str, None] = {}  # that jobs gave in their own words
        self._other_errors: list[str] = []  # Snakemake's, shown if those do not explain all
        self._all_explained = True
        self._notices: set[Finding] = set()

    @staticmethod
    def stop_on_interrupt() -> None:
        """Until a job has started, Ctrl-C leaves nothing to tidy."""

        def stop(*_: object) -> None:
            os.write(2, _INTERRUPTED)
            os._exit(_INTERRUPTED_STATUS)

        signal.signal(signal.SIGINT, stop)

    def install(self, logger: logging.Logger, jobs: Iterable[Job]) -> None:
        self._names = {job.log: f"{job.rule} {job.label}" for job in jobs}
        signal.signal(signal.SIGINT, self._interrupt)
        atexit.register(self.show_errors)  # Snakemake's own faults skip the `onerror` hook
        for handler in logger.handlers:
            if handler.name == "DefaultStreamHandler" and not logger.isEnabledFor(logging.DEBUG):
                handler.addFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        fields = vars(record)
        if self.was_interrupted:
            return False
        match str(fields.get("event")):
            case "job_info":
                log = next(iter(fields["log"]), "")
                self._started[fields["jobid"]] = self._names.get(log, fields["rule_name"]), log
            case "job_finished":
                self._last_finished = self._started.get(fields["job_id"], ("", ""))
                self._show_notices(self._last_finished[1])
            case "progress":
                done, total = fields["done"], fields["total"]
                name, log = self._last_finished
                name = "done" if done == total and not log else name
                print(f"[{done:>{len(str(total))}}/{total}] {name}", file=sys.stderr)
            case "job_error":
                return not self._explain(fields["log"])
            case "group_error":
                return not self._explain(log for j in fields["job_error_info"] for log in j["log"])
            case "shellcmd":
                return True  # it gets here only with --printshellcmds
            case _ if record.levelno >= logging.ERROR:
                self._other_errors.append(record.getMessage())
            case _:
                return record.levelno >= logging.WARNING
        return False

    def show_errors(self) -> None:
        """Once, at the end of a run."""
        atexit.unregister(self.show_errors)
        if self.was_interrupted:
            return
        others = [] if self._errors and self._all_explained else self._other_errors
        for error in [*others, *self._errors]:
            print(f"\n{error}\n", file=sys.stderr)

    def _interrupt(self, *_: object) -> None:
        if not self.was_interrupted:
            os.write(2, _INTERRUPTED)
        self.was_interrupted = True
        raise KeyboardInterrupt  # on which Snakemake cancels the jobs

    def _explain(self, logs: Iterable[str]) -> bool:
        """Keep the errors in `logs` for the end of the run, and say whether there were any."""
        found = {log: error for log in logs if (error := read_error(log))}
        for log, error in found.items():
            if error not in self._errors:
                print(f"Failed: {self._names.get(log, log)}", file=sys.stderr)
            self._errors[error] = None
        self._all_explained &= bool(found)
        return bool(found)

    def _show_notices(self, log: str) -> None:
        """Many jobs may give the same warning. It is shown once."""
        usage = read_usage(log) if log in self._names else None
        for notice in usage.notices if usage else []:
            if notice not in self._notices:
                print(f"Warning: {notice}", file=sys.stderr)
            self._notices.add(notice)
