"""The jobs that encode images with one backbone."""

import math
from dataclasses import replace

from frozencal.backbones.versions import installed_versions, pinned_versions
from frozencal.config.locations import SCRIPTS, STAGES
from frozencal.config.sections.backbones import Backbone
from frozencal.plan import costs, upgrade
from frozencal.plan.code_keys import code_key, part_key
from frozencal.plan.jobs import Job, Jobs
from frozencal.records.extraction import Shards
from frozencal.storage.files import Record
from frozencal.storage.places import CACHE

IMAGES_PER_JOB = 100_000
_FLOPS_PER_THREAD = 2e12  # with less to do, a thread is better spent on another job


class ExtractionPlanner:
    def __init__(
        self, jobs: Jobs, name: str, backbone: Backbone, options: Record, device: str
    ) -> None:
        self._jobs, self._backbone = jobs, backbone
        self._code = code_key(STAGES / "extract_features.py")
        shards = Shards(
            folder=f"{CACHE}/shards/{name}",
            code=self._code,
            rendering_code=part_key("backbones/views.py", "ShownImages"),
            released=upgrade.released_shards(name, options),
        )
        self._unkeyed = {"shards": shards, "device": device}
        # Another version of a library may change the features, and so all that is trained on them.
        self._versions = [
            installed_versions(backbone.library),
            pinned_versions(backbone.library, SCRIPTS.parent / "envs"),
        ]

    def parts(self, label: str, arguments: Record, images: int, dataset_rows: int) -> list[Job]:
        """Jobs that only fill the shards, each with an equal share of the images."""
        count = max(math.ceil(images / IMAGES_PER_JOB), 1)
        cost = costs.extraction(self._backbone, images // count, dataset_rows)
        threads = min(1 + int(cost.flops / _FLOPS_PER_THREAD), costs.MAX_THREADS)
        return [
            self._jobs.add(
                "encode_part",
                f"{label}/part{part + 1}of{count}",
                arguments | {"part": part, "parts": count},
                unkeyed=self._unkeyed,
                depends_on=[self._code, self._versions],
                cost=replace(cost, disk_mb=0, threads=threads),
            )
            for part in range(count)
        ]

    def features(
        self, label: str, arguments: Record, images: int, dataset_rows: int, parts: list[Job]
    ) -> Job:
        """The job that writes a set's features. How the work is shared out is not in its key."""
        cost = costs.extraction(self._backbone, images, dataset_rows)
        if parts:
            cost = replace(cost, flops=0, seconds=1 + images / 10_000, threads=1)
        return self._jobs.add(
            "extract_features",
            label,
            arguments,
            unkeyed=self._unkeyed | {"parts": parts},
            depends_on=self._versions,
            cost=cost,
        )
