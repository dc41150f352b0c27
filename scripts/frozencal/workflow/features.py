"""From a manifest and a backbone to features."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from frozencal.arrays import Array, Streamed, read_arrays, write_arrays
from frozencal.backbones.extraction import ImageSet, SetEncoder, Shards
from frozencal.backbones.views import View
from frozencal.backbones.weights import (
    Weights,
    WeightsSpec,
    fetch_weights,
    installed_versions,
    pinned_versions,
    write_weights,
)
from frozencal.config.checks import SCRIPTS
from frozencal.config.schema import Backbone, CnnRecipe, Config
from frozencal.data.manifest import RowSelection, read_manifest, select_rows
from frozencal.errors import InputError
from frozencal.features import unit_parts, write_features
from frozencal.files import CACHE, Fingerprints, Record, digest, require_unchanged, write_json
from frozencal.prompting.methods import MiniatureRecipe
from frozencal.workflow.code_keys import STORAGE, part_key
from frozencal.workflow.costs import MAX_THREADS, MB, TORCH_MB, image_flops, network
from frozencal.workflow.data import (
    PlannedDataset,
    TakeTrainingRows,
    UnavailableError,
    columns_by_name,
    plan_dataset,
)
from frozencal.workflow.jobs import (
    KEY_LENGTH,
    Cost,
    Jobs,
    Output,
    Stage,
    Unkeyed,
    UserFile,
    code_key,
    field_names,
)
from frozencal.workflow.lost import mark_as_lost, read_losers
from frozencal.workflow.prompting import TrainMiniature


@dataclass(frozen=True, kw_only=True)
class TrainCnn(Stage):
    """Train a same-domain CNN, resuming from its last finished epoch."""

    writes = "results/cache/checkpoints/{job}.safetensors"
    code_left_out = STORAGE

    manifest: str
    model: str
    recipe: CnnRecipe
    state_dir: Unkeyed[str]
    device: Unkeyed[str] = "auto"
    threads: Unkeyed[int] = 1

    def run(self, output: str) -> None:
        from frozencal.backbones.cnn_training import SgdRecipe, train_cnn

        checkpoint = train_cnn(
            read_manifest(self.manifest),
            self.model,
            SgdRecipe(**self.recipe.model_dump()),
            state_dir=Path(self.state_dir),
            device=self.device,
            threads=self.threads,
        )
        write_arrays(output, "checkpoint", checkpoint, {"model": self.model})


@dataclass(frozen=True, kw_only=True)
class StoreWeights(Stage):
    """Store a backbone in one file that works offline."""

    writes = "results/cache/weights/{job}.safetensors"
    code_left_out = (
        *STORAGE,
        "backbones/weights.py:downloading",
        "backbones/weights.py:hub_folder",
    )

    spec: WeightsSpec
    checkpoint: str | None = None

    def run(self, output: str) -> None:
        given = Path(self.checkpoint) if self.checkpoint else None
        if given and given.is_relative_to(Path(CACHE, "checkpoints")):
            read_arrays(given, "checkpoint")  # a CNN trained here has a checksum to verify
        weights = fetch_weights(self.spec, given)
        if given:
            require_unchanged(*(given.rglob("[!.]*") if given.is_dir() else [given]))
        write_weights(output, weights)


@dataclass(frozen=True, kw_only=True)
class _Encoding(Stage):
    weights: str
    options: Record  # preprocessing and precision
    shards: Shards
    device: Unkeyed[str] = "auto"
    threads: Unkeyed[int] = 1

    def encoder(self) -> SetEncoder:
        return SetEncoder(self.weights, self.options, self.shards, self.device, self.threads)


@dataclass(frozen=True, kw_only=True)
class EncodePart(_Encoding):
    """Encode several sets, or one share of each, into the shards."""

    writes = "results/cache/encoded_parts/{job}.json"

    sets: Sequence[ImageSet]
    part: int
    parts: int
    backbone: str = ""
    race: str | None = None  # its result, which may spare this job and all that rest on it

    def run(self, output: str) -> None:
        if self.race and (why := read_losers(self.race).get(self.backbone)):
            mark_as_lost(output, why)
            return
        encoder = self.encoder()
        for each in self.sets:
            encoder.extraction(each.read(), each.view).fill(self.part, self.parts)
        write_json(output, "encoded part", {"shards": str(encoder.folders.own)})


@dataclass(frozen=True, kw_only=True)
class ExtractFeatures(_Encoding):
    """Gather one set's features from the shards, encoding any image that they lack."""

    writes = "results/cache/features/{job}.safetensors"

    manifest: str
    selection: RowSelection
    view: View = field(default_factory=View)
    trained_on: str | None = None  # see `ImageSet`
    normalize: bool = False
    use_head: bool = False
    parts: Unkeyed[Sequence[str]] = ()  # the jobs that have filled the shards before

    def run(self, output: str) -> None:
        selected = ImageSet(self.manifest, self.selection, self.view, self.trained_on).read()
        encoder, classes = self.encoder(), len(selected.classes)
        head = _own_head(encoder.weights, classes, self.normalize) if self.use_head else None
        cached = encoder.extraction(selected, self.view).fill()
        if head is not None and head[0].shape[1] != cached.final_width:
            reason = "its classifier does not read the pooled features alone"
            raise _no_head(encoder.weights, reason)

        pieces = cached.pieces()
        if self.normalize:
            pieces = (unit_parts(piece, cached.final_width) for piece in pieces)
        copies = (self.view.views,) if self.view.kind == "augmented" else ()
        write_features(
            output,
            Streamed((*copies, len(selected.rows), cached.width), np.float32, pieces),
            cached.final_width,
            selected.examples(),
            class_names=selected.class_names,
            head=head,
            warnings=selected.warnings,
            shards=str(encoder.folders.own),
        )


def _own_head(stored: Weights, classes: int, normalize: bool) -> tuple[Array, Array]:
    if stored.head is None:
        raise _no_head(stored, "its weights hold no linear classifier")
    if len(stored.head[1]) != classes:
        raise _no_head(stored, f"it has {len(stored.head[1])} classes and the dataset {classes}")
    if normalize:
        raise _no_head(stored, "it was trained on features that were not normalised")
    return stored.head


def _no_head(stored: Weights, reason: str) -> InputError:
    return InputError(
        f"Probes cannot start from the classifier of {stored.model}: {reason}. "
        "Check the backbone's settings, or let the probes start from class prototypes."
    )


@dataclass(frozen=True, kw_only=True)
class ImportFeatures(Stage):
    """Take one set from a user's features or predictions."""

    writes = "results/cache/imported_features/{job}.safetensors"

    manifest: str
    selection: RowSelection
    normalize: bool = False
    columns: Sequence[str] = ()  # the order to put a table's features in, if not its own

    def run(self, output: str) -> None:
        from frozencal.data.feature_files import read_precomputed

        selected = select_rows(read_manifest(self.manifest), **vars(self.selection))
        found = read_precomputed(selected, normalize=self.normalize, columns=self.columns)
        write_features(
            output,
            found.values,
            found.final_width,
            selected.examples(),
            class_names=selected.class_names,
            head=found.head,
            columns=found.columns,
            warnings=found.warnings,
        )


# Planning

IMAGES_PER_JOB = 100_000
_FLOPS_PER_THREAD = 2e12  # with less to do, a thread is better spent on another job
_PLAIN = View()
# A backbone's other keys name its weights, or else go to the encoder as its options.
_READ_BY_THE_PLANNER = {"checkpoint", "train", "miniature", "family", "normalize"}


@dataclass(frozen=True)
class Setting:
    """A dataset seen through a backbone, or its precomputed features if there is none."""

    dataset: PlannedDataset
    backbone_name: str
    backbone: Backbone | None
    weights: Output | None
    options: Record  # preprocessing and precision
    normalize: bool
    race: Output | None = None  # its images are encoded only if this does not name it a loser

    @property
    def shards(self) -> Shards:
        return Shards(
            folder=f"{CACHE}/shards/{self.backbone_name}",
            code=code_key("extract_features"),
            rendering_code=part_key("backbones/views.py", "ShownImages"),
        )

    @property
    def label(self) -> str:
        return f"{self.dataset.name}/{self.backbone_name}"

    @property
    def family(self) -> str:
        return "other" if self.backbone is None else family_of(self.backbone)

    def width(self, variant: str) -> int:
        if self.backbone is None:
            return self.dataset.width
        known = network(self.backbone)
        return known.width + (known.middle_width if variant == "2L" else 0)


def family_of(backbone: Backbone) -> str:
    if backbone.family:
        return backbone.family
    if backbone.train:
        return "same_domain_cnn"
    if backbone.library == "open_clip":
        return "clip"
    if "dinov2" in backbone.model.lower():
        return "dinov2"
    is_cnn = re.search("resnet|resnext|convnext|efficientnet|mobilenet|densenet", backbone.model)
    return "transfer_cnn" if is_cnn else "other"


@dataclass(frozen=True)
class _WantedSet:
    setting: Setting
    dataset: PlannedDataset
    stage: ExtractFeatures
    images: int


class FeaturePlanner:
    """Call `features` for every set, and then `plan_encoding` once."""

    def __init__(self, config: Config, jobs: Jobs, prints: Fingerprints) -> None:
        self.config, self.jobs, self._prints = config, jobs, prints
        self.datasets: dict[str, PlannedDataset] = {}
        self.unavailable: dict[str, str] = {}
        self._wanted: dict[Output, _WantedSet] = {}

    def dataset(self, name: str) -> PlannedDataset:
        if name not in self.datasets and name not in self.unavailable:
            try:
                self.datasets[name] = plan_dataset(name, self.config, self.jobs, self._prints)
            except UnavailableError as error:
                self.unavailable[name] = str(error)
        if name in self.unavailable:
            raise UnavailableError(self.unavailable[name])
        return self.datasets[name]

    def setting(self, label: str) -> Setting:
        dataset_name, backbone_name = label.split("/")
        dataset, backbone = self.dataset(dataset_name), self.config.backbones.get(backbone_name)
        if backbone is None:
            normalize = bool(self.config.datasets[dataset_name].normalize)
            return Setting(dataset, backbone_name, None, None, {}, normalize)
        elsewhere = _READ_BY_THE_PLANNER | field_names(WeightsSpec)
        options = backbone.model_dump(exclude=elsewhere, exclude_none=True)
        if dataset.is_elongated and not backbone.train:  # a CNN is trained on crops
            options.setdefault("resize", "whole")
        if self.config.precision != "float32":
            options["precision"] = self.config.precision
        elif self.config.tf32:
            options["tf32"] = True
        weights = self._weights(backbone_name, dataset)
        return Setting(dataset, backbone_name, backbone, weights, options, backbone.normalize)

    def split(self, setting: Setting, name: str) -> Output:
        """The features of a whole split, or as "pool" those of train and val together."""
        splits = ["train", "val"] if name == "pool" else [name]
        return self.features(setting, name, RowSelection(splits=splits))

    def features(
        self,
        setting: Setting,
        name: str,
        selection: RowSelection,
        view: View | None = None,
        of: PlannedDataset | None = None,
    ) -> Output:
        """The features of the rows in `selection`, of the setting's dataset or `of` another."""
        dataset, view = of or setting.dataset, view or _PLAIN
        label = f"{dataset.name}/{setting.backbone_name}/{name}"
        rows = sum(dataset.sizes[split] for split in selection.splits)
        if setting.backbone is None or setting.weights is None:
            imported = ImportFeatures(
                manifest=dataset.manifest,
                selection=selection,
                normalize=setting.normalize,
                columns=columns_by_name(setting.dataset, dataset),
            )
            size = rows * dataset.width * 8 / MB
            return self.jobs.add(label, imported, Cost(memory_mb=1000 + size, disk_mb=size))

        if selection.shots is not None:
            rows = min(rows, selection.shots * dataset.classes)
        rows = min(rows, selection.at_most or rows)
        if selection.base_classes:
            rows //= 2
        if selection.domains:
            rows = rows * len(selection.domains) // len(dataset.domains)
        stage = ExtractFeatures(
            manifest=dataset.manifest,
            selection=selection,
            view=view,
            trained_on=setting.dataset.manifest if of else None,
            weights=setting.weights,
            options=setting.options,
            shards=setting.shards,
            normalize=setting.normalize,
            use_head=setting.family == "same_domain_cnn" and not of,
            # It encodes only what a damaged shard held, so it asks for no GPU and must do without.
            device="auto" if self.config.device == "cuda" else self.config.device,
        )
        cost = _gathering_cost(setting.backbone, rows * view.views, dataset.rows)
        # The race reaches it through its `parts`, which are not in its key.
        also_keyed = [library_versions(setting.backbone), setting.race]
        output = self.jobs.add(label, stage, cost, also_keyed=also_keyed)
        self._wanted[output] = _WantedSet(setting, dataset, stage, rows * view.views)
        return output

    def plan_encoding(self, files_by_study: Mapping[str, Sequence[Output]]) -> None:
        """Have sets share the jobs that encode them, so that a network is seldom loaded.

        Only the sets of the same studies share, so one study can run without another's work.
        """
        studies_of: dict[str, list[str]] = defaultdict(list)
        for study, files in files_by_study.items():
            for job in self.jobs.upstream_of(files):
                studies_of[job.output].append(study)
        groups: dict[str, list[Output]] = defaultdict(list)
        for output, wanted in sorted(self._wanted.items()):
            alike = [wanted.stage.weights, wanted.dataset.name, wanted.stage.view.kind]
            groups[digest([*alike, wanted.setting.race, studies_of[output]])].append(output)
        for outputs in groups.values():
            parts = self._parts([self._wanted[output] for output in outputs])
            for output in outputs:
                output.job.wait_for("parts", parts)

    def _parts(self, sets: list[_WantedSet]) -> list[Output]:
        """Jobs that only fill the shards, each with an equal share of every set."""
        sets = sorted(sets, key=lambda each: -each.images)  # a small set may lie within a large one
        setting, dataset, first = sets[0].setting, sets[0].dataset, sets[0].stage
        assert setting.backbone
        images = sum(each.images for each in sets)
        if first.view.kind == "plain":
            images = min(images, dataset.rows)
        elif first.view.kind == "augmented":  # a seed's sets share most of their shots
            images = sum({each.stage.view.seed: each.images for each in reversed(sets)}.values())
        count = max(math.ceil(images / IMAGES_PER_JOB), 1)
        stages = (each.stage for each in sets)
        stage = EncodePart(
            sets=[ImageSet(s.manifest, s.selection, s.view, s.trained_on) for s in stages],
            weights=first.weights,
            options=first.options,
            shards=first.shards,
            part=0,
            parts=count,
            backbone=setting.backbone_name,
            race=setting.race,
            device=self.config.device,
        )
        return [
            self.jobs.add(
                f"{dataset.name}/{setting.backbone_name}/{first.view.kind}-{part + 1}of{count}",
                replace(stage, part=part),
                _encoding_cost(setting.backbone, images // count, dataset.rows),
                also_keyed=library_versions(setting.backbone),
            )
            for part in range(count)
        ]

    def _weights(self, name: str, dataset: PlannedDataset) -> Output:
        backbone = self.config.backbones[name]
        checkpoint: str | None = None
        if backbone.checkpoint:
            path = str(Path(backbone.checkpoint.replace("{dataset}", dataset.name)).expanduser())
            checkpoint = UserFile.of(path, self._prints.of_tree(path))
        elif backbone.train:
            checkpoint = self._trained_cnn(name, backbone, dataset)
        elif backbone.miniature:
            checkpoint = self._miniature(name, backbone)
        named = backbone.model_dump(include=field_names(WeightsSpec), exclude_none=True)
        size = network(backbone).megabytes
        cost = Cost(0, 10, 2000 + 4 * size, 2 * size, download_mb=0 if checkpoint else size)
        stage = StoreWeights(spec=WeightsSpec(**named), checkpoint=checkpoint)
        return self.jobs.add(name, stage, cost)

    def _trained_cnn(self, name: str, backbone: Backbone, dataset: PlannedDataset) -> Output:
        assert backbone.train
        label = f"{dataset.name}/{name}"
        stage = TrainCnn(
            manifest=self.jobs.add(dataset.name, TakeTrainingRows(manifest=dataset.manifest)),
            model=backbone.model,
            recipe=backbone.train,
            # In it a state is named by the training images, so a job with a new key finds it again.
            state_dir=f"{CACHE}/checkpoints/{label}-state-{cnn_code()[:KEY_LENGTH]}",
            device=self.config.device,
        )
        flops = 3 * image_flops(backbone) * dataset.sizes["train"] * backbone.train.epochs
        cost = Cost(flops, 30, 6000, 3 * network(backbone).megabytes, threads=MAX_THREADS)
        return self.jobs.add(label, stage, cost)

    def _miniature(self, name: str, backbone: Backbone) -> Output:
        assert backbone.miniature
        captions = self.dataset(backbone.miniature.captions)
        stage = TrainMiniature(
            manifest=captions.manifest,
            tower_weights=self._weights(backbone.miniature.image_tower, captions),
            template=captions.template,
            recipe=MiniatureRecipe(**backbone.miniature.recipe),
            device=self.config.device,
        )
        return self.jobs.add(name, stage, Cost(seconds=40, memory_mb=2500, disk_mb=60))


def cnn_code() -> str:
    """The key of the arithmetic that trains a CNN. Its images are told apart by their content."""
    without = (*STORAGE, "data/", "errors.py", "devices.py")
    return part_key("backbones/cnn_training.py", without=without)


def library_versions(backbone: Backbone) -> list[object]:
    """Another version of a library may change the features, and so all that is trained on them."""
    library = backbone.library
    return [installed_versions(library), pinned_versions(library, SCRIPTS.parent / "envs")]


def _encoding_cost(backbone: Backbone, images: int, dataset_rows: int) -> Cost:
    flops = images * image_flops(backbone)
    return replace(
        _gathering_cost(backbone, images, dataset_rows),
        flops=flops,
        seconds=3 + images / 1000,
        threads=min(1 + int(flops / _FLOPS_PER_THREAD), MAX_THREADS),
    )


def _gathering_cost(backbone: Backbone, images: int, dataset_rows: int) -> Cost:
    """With memory for the network, which it loads if a shard turns out damaged."""
    known = network(backbone)
    return Cost(
        seconds=1 + images / 10_000,
        memory_mb=2 * TORCH_MB + 4 * known.megabytes + dataset_rows / 1000,
        disk_mb=images * (known.width + known.middle_width) * 4 / MB,
    )
