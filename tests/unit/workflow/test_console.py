import logging
import warnings

import pytest

from frozencal.errors import InputError
from frozencal.findings import as_finding, warn
from frozencal.workflow.jobs import Job
from frozencal.workflow.snakemake_internals import Console
from frozencal.workflow.worker import run_logged


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Do each piece of work as a job, with Snakemake's events. Return what the terminal shows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    monkeypatch.delenv("FROZENCAL_PLANNED_AT", raising=False)
    (tmp_path / "results/cache/logs/cells").mkdir(parents=True)

    def run(*works):
        jobs = [Job("probe_cell", f"seed{seed}-key", "key", [], {}) for seed in range(len(works))]
        logger, handler, console = logging.Logger("run", "INFO"), logging.StreamHandler(), Console()
        handler.name = "DefaultStreamHandler"
        logger.addHandler(handler)
        console.install(logger, jobs)
        for index, (job, work) in enumerate(zip(jobs, works, strict=True)):
            fields = {"jobid": index, "job_id": index, "log": [job.log], "rule_name": job.rule}
            logger.info("Wähle Jobs aus")
            logger.info("", extra={"event": "job_info", **fields})
            if work is None or run_logged(job.log, work):
                logger.error("Befehl fehlgeschlagen", extra={"event": "error"})
                logger.error("Fehler in Regel", extra={"event": "job_error", **fields})
            else:
                logger.info("", extra={"event": "job_finished", **fields})
        console.show_errors()
        return [line for line in capsys.readouterr().err.splitlines() if line]

    return run


def refuse():
    raise InputError("The card is too old.")


def test_an_error_of_many_jobs_is_one_message(run):
    assert run(refuse, refuse) == ["Failed: probe_cell seed0", "The card is too old."]


def test_snakemake_speaks_when_a_job_left_no_word(run):
    assert {"Befehl fehlgeschlagen", "Fehler in Regel"} <= set(run(refuse, None))


@pytest.mark.filterwarnings("always")
def test_our_own_warnings_reach_the_terminal_once(run):
    def work():
        warnings.warn("A library's deprecation", stacklevel=1)
        warn(as_finding("Running on the CPU."))

    assert run(work, work) == ["Warning: Running on the CPU."]


@pytest.mark.filterwarnings("always")
def test_control_characters_are_shown_as_text(run):
    name = "cat\x1b[2J\x9b\r\u202e\udc80 kočka"

    def fail(error):
        def work():
            raise error

        return work

    shown = run(lambda: warn(as_finding(name)), fail(InputError(name)), fail(RuntimeError(name)))

    assert sum(line.endswith(r"cat\x1b[2J\x9b\r\u202e\udc80 kočka") for line in shown) == 3
    assert all(line.isprintable() for line in shown)
