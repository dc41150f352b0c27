"""From Snakemake's config to a run's orders."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from frozencal.config.loading import load_config
from frozencal.files import FINGERPRINTS, Fingerprints, PathLike
from frozencal.plan.code_keys import remembering_code
from frozencal.plan.datasets import retry_downloads
from frozencal.plan.experiment import PlannedExperiment, parts_of, plan_experiment
from frozencal.plan.links import plan_links
from frozencal.plan.publishing import publish
from frozencal.plan.rebuilding import name_for_rebuild, plan_rebuild
from frozencal.plan.stored import LeftOut, Plan, RunSettings
from frozencal.runtime.gpus import visible_gpus
from frozencal.runtime.orders import Orders


class Planner:
    def __init__(
        self, given: Mapping[str, Any], files: Sequence[PathLike], may_download: bool = False
    ) -> None:
        self._started = time.time_ns()
        self._config = config = load_config(given, [os.path.relpath(file) for file in files])
        if config.archive:
            config.name = name_for_rebuild(config.archive, given.get("name") and config.name)
        elif may_download:
            retry_downloads(config)
        with remembering_code(Path(FINGERPRINTS, "code.json")):
            self._whole = (
                plan_rebuild(config) if config.archive else plan_experiment(config, Fingerprints())
            )
            self._plan = _plan_of(self._whole)

    def orders(self) -> Orders:
        device = self._config.device
        build = "cuda" if device == "cuda" or (device == "auto" and visible_gpus()) else "cpu"
        return Orders(parts_of(self._config), {"": self._plan}, self._started, build)

    def part(self, part: str) -> Plan:
        return _plan_of(self._whole.part(part))


def _plan_of(experiment: PlannedExperiment) -> Plan:
    config = experiment.config
    reasons = {entry.dataset: entry.reason for entry in experiment.not_run}
    return Plan(
        config.name,
        RunSettings(config.device, list(config.paper), config.archive),
        [LeftOut(*entry) for entry in reasons.items()],
        experiment.jobs.upstream_of([*publish(experiment), *plan_links(experiment)]),
    )
