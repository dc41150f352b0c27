import io
import warnings

import pytest

from frozencal import progress
from frozencal.progress import Progress
from frozencal.workflow.worker import run_logged


@pytest.fixture
def work(monkeypatch):
    """Do steps of 100 images, each in 20 seconds of a made-up clock."""

    def run(steps):
        monkeypatch.setattr(progress, "monotonic", iter(range(0, 1000, 20)).__next__)
        with Progress(20_000, "encoding") as shown:
            for _ in range(steps):
                shown.update(100)

    return run


def test_a_log_gets_a_line_every_half_minute(work, capsys):
    work(1)
    assert capsys.readouterr() == ("", "")
    work(5)
    assert capsys.readouterr() == (
        "",
        "encoding: 200 of 20,000 images, 5.00 a second, 1:06:00 left\n"
        "encoding: 400 of 20,000 images, 5.00 a second, 1:05:20 left\n",
    )


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_a_bar_and_no_lines(work, monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_BAR", 0)
    work(5)
    assert "0/20000" in terminal.getvalue()
    assert "left" not in terminal.getvalue()


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_a_job_logs_its_progress_whether_or_not_a_terminal_shows_it(
    work, monkeypatch, tmp_path, stream
):
    monkeypatch.setattr("sys.stderr", stderr := stream())
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_BAR", 0)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)

    assert run_logged(tmp_path / "job.log", lambda: work(3)) == 0

    line = "encoding: 200 of 20,000 images, 5.00 a second, 1:06:00 left\n"
    assert (tmp_path / "job.log").read_text() == line
    assert ("0/20000" in stderr.getvalue()) == stderr.isatty()
    assert "left" not in stderr.getvalue()
