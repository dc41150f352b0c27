"""A source's survey, remembered for as long as none of its files and folders changes."""

import hashlib
import json
import os
import time
from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from frozencal.data.own.survey import Survey, survey
from frozencal.data.source import Source
from frozencal.files import FINGERPRINTS, Fingerprints, digest, write_text

CLOCK_TICK_NS = 2 * 10**9  # the coarsest that file systems have


def remembered_survey(source: Source, prints: Fingerprints, code: str) -> Survey:
    """`code` is the key of the readers. An unchanged source costs one `stat` a path."""
    memory = Path(FINGERPRINTS, f"survey-{digest([os.getcwd(), asdict(source)])[:16]}.json")
    with suppress(OSError, ValueError, KeyError, TypeError):  # a shortcut, so it may be damaged
        known = json.loads(memory.read_bytes())
        if known["code"] == code and known["state"] == _state(known["paths"])[0]:
            return Survey(**known["survey"])

    started = time.time_ns()
    found, paths = survey(source, prints)
    state, last_change = _state(paths)
    # A file that was written within the clock's last tick could change again unnoticed.
    if paths and last_change < started - CLOCK_TICK_NS:
        known = {"code": code, "state": state, "survey": asdict(found), "paths": paths}
        write_text(memory, json.dumps(known))
    return found


def _state(paths: Sequence[str]) -> tuple[str, int]:
    """A hash that changes whenever one of the paths does, and the time of the latest change."""
    changed, identities = array("q", [0]), array("Q")
    for path in paths:
        try:
            status = os.stat(path)
        except OSError:
            changed.append(0)
        else:
            changed.append(status.st_ctime_ns)
            identities.extend((status.st_ino, status.st_size))
    return hashlib.sha256(changed.tobytes() + identities.tobytes()).hexdigest(), max(changed)
