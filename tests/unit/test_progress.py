import io

import pytest

from frozencal import progress
from frozencal.progress import Progress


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


def test_a_terminal_gets_a_bar_and_no_lines(work, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_BAR", 0)
    work(5)
    assert "0/20000" in terminal.getvalue()
    assert "left" not in terminal.getvalue()
