"""The jobs that encode images, and those that gather each set's features from the shards."""

import math
from collections import defaultdict
from dataclasses import dataclass

from frozencal.backbones.extraction import Shards
from frozencal.backbones.weights import installed_versions, pinned_versions
from frozencal.config.checks import SCRIPTS, STAGES
from frozencal.config.schema import Backbone
from frozencal.files import CACHE, Record, digest
from frozencal.plan import costs, upgrade
from frozencal.plan.code_keys import code_key, part_key
from frozencal.plan.jobs import Job, Jobs

IMAGES_PER_JOB = 100_000


@dataclass(frozen=True)
class LoadedBackbone:
    """A backbone with its weights and preprocessing: what an encoding job loads."""

    name: str
    backbone: Backbone
    weights: Job
    options: Record


@dataclass(frozen=True)
class WantedSet:
    network: LoadedBackbone
    dataset: str
    dataset_rows: int
    images: int
    described: Record  # the fields of `backbones.sets.ImageSet`

    @property
    def kind(self) -> str:
        return self.described["view"]["kind"]


class ExtractionPlanner:
    """Call `features` for every set, and then `plan_encoding` once."""

    def __init__(self, jobs: Jobs, device: str) -> None:
        self._jobs, self._device = jobs, device
        self._wanted: dict[str, WantedSet] = {}  # by the output of the job that gathers it

    def features(self, label: str, wanted: WantedSet, **storing: bool) -> Job:
        """The job that writes a set's features. How its images are encoded is not in its key."""
        network = wanted.network
        # It encodes only what a damaged shard held, so it asks for no GPU and must do without.
        device = "auto" if self._device == "cuda" else self._device
        job = self._jobs.add(
            "extract_features",
            label,
            wanted.described | _loading(network) | storing,
            unkeyed={"shards": _shards(network), "device": device},
            depends_on=_versions(network),
            cost=costs.gathering(network.backbone, wanted.images, wanted.dataset_rows),
        )
        self._wanted[job.output] = wanted
        return job

    def plan_encoding(self, jobs_by_study: dict[str, list[Job]]) -> None:
        """Have sets share the jobs that encode them, so that a network is seldom loaded.

        Only the sets of the same studies share, so one study can run without another's work.
        """
        studies_of: dict[str, list[str]] = defaultdict(list)
        for study, jobs in jobs_by_study.items():
            for job in self._jobs.upstream_of(jobs):
                studies_of[job.output].append(study)
        groups: dict[str, list[str]] = defaultdict(list)
        for output, wanted in sorted(self._wanted.items()):
            alike = [wanted.network.weights.key, wanted.dataset, wanted.kind]
            groups[digest([*alike, studies_of[output]])].append(output)
        for outputs in groups.values():
            parts = self._parts([self._wanted[output] for output in outputs])
            for output in outputs:
                self._jobs.by_output[output].wait_for("parts", parts)

    def _parts(self, sets: list[WantedSet]) -> list[Job]:
        """Jobs that only fill the shards, each with an equal share of every set."""
        sets = sorted(sets, key=lambda each: -each.images)  # a small set may lie within a large one
        first, network = sets[0], sets[0].network
        images = sum(each.images for each in sets)
        if first.kind == "plain":
            images = min(images, first.dataset_rows)
        count = max(math.ceil(images / IMAGES_PER_JOB), 1)
        shards = _shards(network)
        arguments = _loading(network) | {"sets": [each.described for each in sets], "parts": count}
        return [
            self._jobs.add(
                "encode_part",
                f"{first.dataset}/{network.name}/{first.kind}-{part + 1}of{count}",
                arguments | {"part": part},
                unkeyed={"shards": shards, "device": self._device},
                depends_on=[shards.code, _versions(network)],
                cost=costs.encoding(network.backbone, images // count, first.dataset_rows),
            )
            for part in range(count)
        ]


def _loading(network: LoadedBackbone) -> Record:
    return {"weights": network.weights, "options": network.options}


def _shards(network: LoadedBackbone) -> Shards:
    return Shards(
        folder=f"{CACHE}/shards/{network.name}",
        code=code_key(STAGES / "extract_features.py"),
        rendering_code=part_key("backbones/views.py", "ShownImages"),
        released=upgrade.released_shards(network.name, network.options),
    )


def _versions(network: LoadedBackbone) -> list[object]:
    """Another version of a library may change the features, and so all that is trained on them."""
    library = network.backbone.library
    return [installed_versions(library), pinned_versions(library, SCRIPTS.parent / "envs")]
