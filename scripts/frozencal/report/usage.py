"""Measured time and memory, added up by rule."""

from collections.abc import Sequence

import pandas as pd

from frozencal.records.experiment import JobUsage


def usage_by_rule(usage: Sequence[JobUsage]) -> pd.DataFrame:
    """Jobs, total and longest seconds, peak megabytes and devices, indexed by rule."""
    columns = ["rule", "seconds", "peak_mb", "device"]
    jobs = pd.DataFrame(map(vars, usage), columns=columns)
    jobs = jobs.astype({"seconds": float, "peak_mb": float})
    return jobs.groupby("rule", sort=False).agg(
        jobs=("seconds", "size"),
        seconds=("seconds", "sum"),
        longest=("seconds", "max"),
        peak_mb=("peak_mb", "max"),
        devices=("device", lambda devices: ", ".join(sorted(set(devices.dropna())))),
    )


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
