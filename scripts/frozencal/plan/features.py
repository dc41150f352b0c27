"""Jobs that lead from a dataset and a backbone to features."""

import re
from dataclasses import dataclass
from pathlib import Path

from frozencal.config.schema import Backbone, Config
from frozencal.files import CACHE, Fingerprints, Record
from frozencal.plan import costs, upgrade
from frozencal.plan.datasets import PlannedDataset, UnavailableError, plan_dataset
from frozencal.plan.extraction import ExtractionPlanner, LoadedBackbone, WantedSet
from frozencal.plan.jobs import KEY_LENGTH, Cost, Job, Jobs, UserFile

PLAIN: Record = {"kind": "plain"}
_PREPROCESSING = {"image_size", "resize", "mean", "std", "middle"}
_WEIGHTS = {"library", "model", "pretrained", "revision", "prefix", "arguments"}


@dataclass(frozen=True)
class Setting:
    """A dataset seen through a backbone, or its precomputed features if there is none."""

    dataset: PlannedDataset
    backbone_name: str
    backbone: Backbone | None
    weights: Job | None
    options: Record  # preprocessing
    normalize: bool

    @property
    def label(self) -> str:
        return f"{self.dataset.name}/{self.backbone_name}"

    @property
    def family(self) -> str:
        return "other" if self.backbone is None else family_of(self.backbone)

    def width(self, variant: str) -> int:
        if self.backbone is None:
            return self.dataset.width
        known = costs.network(self.backbone)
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


class FeaturePlanner:
    def __init__(self, config: Config, jobs: Jobs, prints: Fingerprints) -> None:
        self.config, self.jobs, self._prints = config, jobs, prints
        self.extraction = ExtractionPlanner(jobs, config.device)
        self.datasets: dict[str, PlannedDataset] = {}
        self.unavailable: dict[str, str] = {}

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
        options = backbone.model_dump(include=_PREPROCESSING, exclude_none=True)
        if self.config.precision != "float32":
            options["precision"] = self.config.precision
        elif self.config.tf32:
            options["tf32"] = True
        weights = self._weights(backbone_name, dataset)
        return Setting(dataset, backbone_name, backbone, weights, options, backbone.normalize)

    def features(
        self,
        setting: Setting,
        name: str,
        selection: Record,
        *,
        view: Record = PLAIN,
        of: PlannedDataset | None = None,
    ) -> Job:
        """The features of the rows in `selection`, of the setting's dataset or `of` another."""
        dataset = of or setting.dataset
        label = f"{dataset.name}/{setting.backbone_name}/{name}"
        selection = {key: value for key, value in selection.items() if value not in (None, [])}
        arguments: Record = {"manifest": dataset.manifest, "selection": selection}
        rows = sum(dataset.sizes[split] for split in selection["splits"])
        if setting.backbone is None or setting.weights is None:
            megabytes = rows * dataset.width * 8 / costs.MB
            cost = Cost(memory_mb=1000 + megabytes, disk_mb=megabytes)
            arguments["normalize"] = setting.normalize
            return self.jobs.add("import_features", label, arguments, cost=cost)

        if "shots" in selection:
            rows = min(rows, selection["shots"] * dataset.classes)
        if selection.get("base_classes"):
            rows //= 2
        if "domains" in selection:
            rows = rows * len(selection["domains"]) // len(dataset.domains)
        arguments["view"] = view
        if of:
            arguments["trained_on"] = setting.dataset.manifest
        network = LoadedBackbone(
            setting.backbone_name, setting.backbone, setting.weights, setting.options
        )
        images = rows * view.get("views", 1)
        return self.extraction.features(
            label,
            WantedSet(network, dataset.name, dataset.rows, images, arguments),
            normalize=setting.normalize,
            use_head=setting.family == "same_domain_cnn" and not of,
        )

    def _weights(self, name: str, dataset: PlannedDataset) -> Job:
        backbone = self.config.backbones[name]
        checkpoint: Job | UserFile | None = None
        if backbone.checkpoint:
            path = str(Path(backbone.checkpoint.replace("{dataset}", dataset.name)).expanduser())
            checkpoint = UserFile(path, self._prints.of_tree(path))
        elif backbone.train:
            checkpoint = self._trained_cnn(name, backbone, dataset)
        elif backbone.miniature:
            checkpoint = self._miniature(name, backbone)
        spec = backbone.model_dump(include=_WEIGHTS, exclude_none=True)
        size = costs.network(backbone).megabytes
        cost = Cost(0, 10, 2000 + 4 * size, 2 * size, download_mb=0 if checkpoint else size)
        arguments = {"spec": spec, "checkpoint": checkpoint}
        adopted = upgrade.adopted_weights(name, spec, checkpoint)
        return self.jobs.add("store_weights", name, arguments, cost=cost, key=adopted)

    def _trained_cnn(self, name: str, backbone: Backbone, dataset: PlannedDataset) -> Job:
        assert backbone.train
        rows = self.jobs.add("take_training_rows", dataset.name, {"manifest": dataset.manifest})
        label = f"{dataset.name}/{name}"
        # The state is named by the training images, so a job with a new key finds it again.
        code = upgrade.cnn_code()[:KEY_LENGTH]
        state_dirs = [f"{CACHE}/checkpoints/{label}-state-{code}", *upgrade.cnn_states(label)]
        return self.jobs.add(
            "train_cnn",
            label,
            {"manifest": rows, "model": backbone.model, "recipe": backbone.train.model_dump()},
            unkeyed={"device": self.config.device, "state_dirs": state_dirs},
            cost=costs.cnn_training(backbone, dataset.sizes["train"], backbone.train.epochs),
        )

    def _miniature(self, name: str, backbone: Backbone) -> Job:
        assert backbone.miniature
        captions = self.dataset(backbone.miniature.captions)
        arguments = {
            "manifest": captions.manifest,
            "tower_weights": self._weights(backbone.miniature.image_tower, captions),
            "template": captions.template,
            "recipe": backbone.miniature.recipe,
        }
        unkeyed = {"device": self.config.device}
        cost = Cost(seconds=40, memory_mb=2500, disk_mb=60)
        key = None
        if adopted := upgrade.adopted_miniature(name, arguments, self.config):
            key, manifest = adopted
            arguments["manifest"] = self.jobs.by_output[manifest.output] = manifest
        return self.jobs.add(
            "train_miniature", name, arguments, unkeyed=unkeyed, cost=cost, key=key
        )
