"""Every use of what Snakemake does not document, each with its reason.

It is written against Snakemake 9.27. Check this file first when a new release breaks a run.
"""

import atexit
import logging
import os
import signal
import sys
from collections.abc import Collection, Iterable
from typing import Any

from frozencal.errors import printable
from frozencal.findings import Finding
from frozencal.workflow.jobs import Job
from frozencal.workflow.lost import why_lost
from frozencal.workflow.worker import read_error, read_usage

_DEFAULT_RATE_LIMIT = (100, 1)  # jobs, seconds


class Internals:
    """Wraps the Snakefile's `workflow`."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow

    # What the user asked for. Planning needs it, and a Snakefile is told only `config`.

    @property
    def is_leading(self) -> bool:
        """Whether the user started this process. A cluster job reads the Snakefile too."""
        return bool(self._workflow.is_main_process)

    @property
    def is_dry(self) -> bool:
        return bool(self._workflow.output_settings.dryrun)

    @property
    def config_files(self) -> list[str]:
        """For messages that name a file and line."""
        return list(self._workflow.overwrite_configfiles)

    @property
    def uses_conda(self) -> bool:
        """A job's Python is then its env's, and otherwise this one."""
        return any(m.name == "CONDA" for m in self._workflow.deployment_settings.deployment_method)

    # Known only once the rules have been read.

    @property
    def targets(self) -> Collection[str]:
        """`plan PART` prices that part and must not run it."""
        return list(self._workflow.dag_settings.targets)

    @property
    def is_forcing(self) -> bool:
        """A job that is forced needs all its inputs, though its output is there."""
        return bool(self._workflow.dag_settings.forceall or self._workflow.dag_settings.forcerun)

    @property
    def is_local(self) -> bool:
        """GPU shares mean one thing on one machine, and another on a cluster."""
        return bool(self.is_leading and self._workflow.local_exec)

    def outputs_to_make(self) -> set[str]:
        """`onstart` is not told them, and must claim them against other runs."""
        return {file for job in self._workflow.dag.needrun_jobs() for file in job.output}

    def inputs_to_read(self) -> set[str]:
        """Nor is it told these, which no other run may remake meanwhile."""
        return {file for job in self._workflow.dag.jobs for file in job.input}

    def force(self, output: str) -> None:
        """A file with a fixed name has no key to show that it is another plan's."""
        self._workflow.dag.forcefiles.add(output)

    def provide(self, resource: str, amount: int, *, unless_given: bool = False) -> None:
        """Only the command line or a profile can set a total, and neither knows the GPUs."""
        if not (unless_given and resource in self._workflow.global_resources):
            self._workflow.register_resource(resource, amount)

    def size_group(self, name: str, like: str) -> None:
        """Give a group the size of another, since a profile cannot name one for each setting."""
        workflow = self._workflow
        sizes = dict(workflow.group_settings.group_components)
        if self.is_leading:
            sizes.setdefault(name, sizes.get(like, 1))
        else:
            # A cluster job is not told these settings. Without them, Slurm's would start a
            # Snakemake for each job of its group, and give up at the first that fails.
            sizes[name] = sys.maxsize
            workflow.execution_settings.keep_going = True
        workflow.group_settings.group_components = sizes

    def drop_default_rate_limit(self) -> None:
        """A limit that the user chose stays.

        Under any limit, each scheduling pass sets a timer for another. So every finished job adds a
        pass a second, and each pass works out the resources of all ready jobs anew.
        """
        limit = self._workflow.scheduler.job_rate_limiter
        if limit and (limit.max_jobs, limit.timespan) == _DEFAULT_RATE_LIMIT:
            self._workflow.scheduler.job_rate_limiter = None


# A terminal with one line a job, and errors as their message. `--quiet` would hide both, and a
# logger plugin must be installed and asked for. So this filters Snakemake's own handler, by the
# fields of its records. Its log file keeps all.

_INTERRUPTED = b"\nInterrupted. Run the same command to go on; finished work is kept.\n"
_INTERRUPTED_STATUS = 130


class Console(logging.Filter):
    """Decides by each record's event and level what Snakemake's own handler may print."""

    def __init__(self) -> None:
        super().__init__()
        self.was_interrupted = False
        self._names: dict[str, str] = {}  # of planned jobs, by their logs
        self._outputs: dict[str, str] = {}  # likewise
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

    def install(self, logger: logging.Logger, jobs: Collection[Job]) -> None:
        self._names = {job.log: f"{job.rule} {job.label}" for job in jobs}
        self._outputs = {job.log: job.output for job in jobs}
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
                if log in self._outputs and why_lost(self._outputs[log]):
                    name += " (skipped: another backbone leads)"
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
            print(f"\n{printable(error)}\n", file=sys.stderr)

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
