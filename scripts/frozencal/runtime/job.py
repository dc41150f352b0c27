"""What surrounds every job: its log, its usage, and errors in a user's words."""

import errno
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

from frozencal.errors import InputError
from frozencal.files import PathLike, require_unchanged_code, start_watching
from frozencal.findings import Finding, FindingWarning
from frozencal.runtime import ERROR_MARK
from frozencal.runtime.usage import measure_usage, write_usage


def run_logged(log: PathLike, work: Callable[[], object]) -> int:
    """Do `work` as the job of this process, and return its exit status."""
    started, status = time.monotonic(), 1
    notices: list[Finding] = []

    def show_warning(message: Warning | str, *_: object) -> None:
        print(f"Warning: {message}")
        if isinstance(message, FindingWarning):
            notices.append(message.finding)

    with (
        suppress(OSError),  # closing the log on a full disk
        open(log, "w", buffering=1, encoding="utf-8") as file,
        redirect_stdout(file),
        redirect_stderr(sys.stderr if sys.stderr.isatty() else file),  # progress bars need one
    ):
        warnings.showwarning = show_warning  # type: ignore[assignment]
        try:
            start_watching()
            work()
            require_unchanged_code()
            write_usage(log, measure_usage(time.monotonic() - started, notices))
            status = 0
        except Exception as error:
            _tell(_in_users_words(error) or traceback.format_exc())
    return status


def read_error(log: PathLike) -> str:
    text = Path(log).read_text("utf-8", "replace") if Path(log).is_file() else ""
    return text.partition(ERROR_MARK)[2].strip()


def _in_users_words(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.errno in {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}:
        return (
            f"There is no room on the disk for {error.filename or 'a result'}. Free some space "
            "(`snakemake clean` removes unused results) and run again; finished work is kept."
        )
    return ""


def _tell(message: str) -> None:
    try:
        print(ERROR_MARK + message, flush=True)
    except OSError:  # the disk is too full even for the log
        os.write(2, f"{message}\n".encode())
