"""The private folder in which the jobs of one Snakemake process find their servers."""

import atexit
import os
import shutil
import sys
import tempfile

from frozencal.runtime.warm import FOLDER_VARIABLE, LIFELINE

COLD_VARIABLE = "FROZENCAL_COLD"


def offer_warm_starts() -> None:
    """Let this process's jobs start warm. On macOS, forking after these imports is unsafe."""
    os.environ.pop(FOLDER_VARIABLE, None)  # a cluster job inherits that of another machine
    if sys.platform != "linux" or os.environ.get(COLD_VARIABLE):
        return
    folder = tempfile.mkdtemp(prefix="frozencal-")  # which only this user can enter
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.mkfifo(os.path.join(folder, LIFELINE))
    os.open(os.path.join(folder, LIFELINE), os.O_RDWR)
    os.environ[FOLDER_VARIABLE] = folder
