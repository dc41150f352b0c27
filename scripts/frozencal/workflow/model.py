"""From a study's best run to a model: building, testing, auditing, exporting and using it."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from frozencal.analysis.archive import EXPERIMENT_MEMBER, member_of, write_archive
from frozencal.analysis.predictions import read_predictions
from frozencal.analysis.results import read_results
from frozencal.analysis.studies import AnalysisSettings, Study, read_experiment
from frozencal.backbones.views import View
from frozencal.backbones.weights import read_weights
from frozencal.config.schema import Config
from frozencal.data.folders import list_images
from frozencal.data.images import open_image
from frozencal.data.manifest import RowSelection, read_manifest
from frozencal.errors import InputError, did_you_mean
from frozencal.features import FeatureSet, read_features
from frozencal.files import Record, file_digest, write_text
from frozencal.heads import Run
from frozencal.model.rules import DAMAGED, Policy
from frozencal.workflow.analysis import (
    PlannedStudy,
    StoredSet,
    WithPlugins,
    bare,
    features_for,
    read_study_heads,
    scoring_plugins,
)
from frozencal.workflow.costs import MB
from frozencal.workflow.jobs import Cost, Jobs, Output, Stage, Unkeyed, UserFile, field_names
from frozencal.workflow.lost import why_lost
from frozencal.workflow.publishing import FromStudies
from frozencal.workflow.results_folder import replacing, set_model_aside

if TYPE_CHECKING:
    from frozencal.model.folder import Card
    from frozencal.model.recommendation import Recommendation
    from frozencal.workflow.features import FeaturePlanner, Setting

NO_MODEL = "no_model.txt"  # what the folder of a study without a model holds
_THUMBNAIL_SIDE = 128  # pixels
_REHEARSED, _DAMAGED_TESTS = 600, 300  # the most images that get a damaged copy


@dataclass(frozen=True, kw_only=True)
class BuildModel(WithPlugins):
    """Choose a study's best candidate, and build it into a model without its backbone."""

    writes = "results/cache/models/{job}"

    heads: Sequence[str]
    predictions: str
    results: str
    train: Sequence[StoredSet]
    val: Sequence[StoredSet]
    seeds: Sequence[int]
    study: Study
    settings: AnalysisSettings
    policy: Policy
    damaged: str | None = None  # the features of damaged copies of validation images

    def run(self, output: str) -> None:
        from frozencal.model.building import build_model

        self.load_plugins()
        scored, (blocks, _) = read_results(self.results), read_predictions(self.predictions)
        if not scored.candidates:
            write_text(Path(output, NO_MODEL), "No run of this study is left.\n")
            return

        def features_of(run: Run) -> tuple[FeatureSet | None, FeatureSet]:
            validation = features_for(run, self.val)
            assert validation
            return features_for(run, self.train), validation

        heads, alpha = read_study_heads(self.heads, self.seeds, self.val[0]), self.settings.alpha
        damaged = read_features(self.damaged) if self.damaged else None
        model = build_model(
            self.study, scored, blocks, heads, features_of, self.policy, alpha, damaged
        )
        model.save(output)


@dataclass(frozen=True, kw_only=True)
class TestModel(WithPlugins):
    """Try a study's finished model on the test sets."""

    writes = "results/cache/finalists/{job}.safetensors"

    model: str
    predictions: str
    results: str
    sets: Sequence[StoredSet]
    study: Study
    settings: AnalysisSettings
    manifest: str | None = None  # if the dataset has domains
    audit: str | None = None  # if relatives are sought in the dataset

    def run(self, output: str) -> None:
        from frozencal.model.audit import read_audit
        from frozencal.model.model import load_model
        from frozencal.model.recommendation import domains_of_answers, make_finalist, write_finalist

        self.load_plugins()
        if Path(self.model, NO_MODEL).exists():
            write_finalist(output, None)
            return
        scored, (blocks, _) = read_results(self.results), read_predictions(self.predictions)
        features = ((each.eval_set, read_features(each.features)) for each in self.sets)
        model, bins = load_model(self.model), self.settings.bins
        domains = None
        if self.manifest:
            domains = domains_of_answers(read_manifest(self.manifest).rows, model)
        audit = read_audit(self.audit) if self.audit else None
        leaked = audit.leaked if audit else ()
        finalist = make_finalist(self.study, scored, blocks, model, features, bins, domains, leaked)
        write_finalist(output, finalist)


@dataclass(frozen=True, kw_only=True)
class AuditData(WithPlugins):
    """Audit a study's data through its best model."""

    writes = "results/cache/audits/{job}.parquet"

    model: str
    train: Sequence[StoredSet]
    val: Sequence[StoredSet]
    test: str
    bins: int

    def run(self, output: str) -> None:
        from frozencal.model.audit import audit_data, write_audit
        from frozencal.model.model import load_model

        self.load_plugins()
        if Path(self.model, NO_MODEL).exists():
            write_audit(output, None)
            return
        model = load_model(self.model)
        train, val = (features_for(model.head.run, each) for each in (self.train, self.val))
        assert val
        write_audit(output, audit_data(model, train, val, read_features(self.test), self.bins))


@dataclass(frozen=True, kw_only=True)
class MakeThumbnails(Stage):
    """Small copies of the images that the report shows."""

    writes = "results/cache/thumbnails/{job}.safetensors"

    audit: str
    manifest: str

    def run(self, output: str) -> None:
        from frozencal.model.audit import read_audit, write_thumbnails

        found, dataset = read_audit(self.audit), read_manifest(self.manifest)
        shown = dataset.rows[dataset.rows["id"].isin(found.pictured_ids() if found else [])]
        thumbnails = {
            image_id: _small_jpeg(open_image(image, row, dataset.rendering))
            for image_id, image, row in zip(shown["id"], shown["image"], shown["row"], strict=True)
        }
        write_thumbnails(output, thumbnails)


def _small_jpeg(image: Image.Image) -> bytes:
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.info.clear()  # a photo's comment is private, and JPEG would carry it along
    file = io.BytesIO()
    # Tiny images are enlarged by the page, where compression would show.
    quality = 75 if max(image.size) == _THUMBNAIL_SIDE else 95
    image.save(file, "JPEG", quality=quality, optimize=True)
    return file.getvalue()


@dataclass(frozen=True, kw_only=True)
class StudyFiles:
    """What it takes to serve a study's model."""

    model: str
    finalist: str
    manifest: str | None = None
    weights: str | None = None  # None for precomputed features
    options: Record = field(default_factory=dict)
    miniature: bool = False
    normalize: bool = False


@dataclass(frozen=True, kw_only=True)
class ExportModels(WithPlugins):
    """Write each recommended classifier as a folder that needs nothing else."""

    # Snakemake deletes an output before its job runs, so the folder itself must not be one.
    writes = "results/{name}/models/.exported"

    tables: str
    studies: Mapping[str, StudyFiles]

    def run(self, output: str) -> None:
        from frozencal.model.folder import CARD_FILE, require_room, write_model
        from frozencal.model.model import load_model
        from frozencal.model.recommendation import read_recommendations
        from frozencal.model.replacement import describe_replacement, with_memory

        self.load_plugins()
        models, written, told = Path(output).parent, set(), []
        for recommendation in read_recommendations(self.tables).recommendations:
            if (study := self.studies.get(recommendation.study)) is None:
                continue  # a user's own predictions have no head to serve
            model = with_memory(load_model(study.model), study.manifest, study.finalist)
            model.about = _for_serving(model.about, recommendation, study)
            written.add(folder := models / recommendation.model)
            told.append(describe_replacement(folder, model))
            try:
                require_room(folder, overwrite=True)
            except InputError:  # what is there is damaged, or no model
                set_model_aside(folder)
            with replacing(folder):
                write_model(folder, model, study.weights, overwrite=True)
        for folder in {card.parent for card in models.glob(f"*/{CARD_FILE}")} - written:
            set_model_aside(folder)
        write_text(output, "".join(told))  # the run prints it


def _for_serving(card: "Card", recommendation: "Recommendation", study: StudyFiles) -> "Card":
    """With the test scores, and with how images become features."""
    from frozencal.model.folder import BackboneCard

    card = replace(
        card,
        reason=recommendation.reason,
        features=replace(card.features, normalize=study.normalize),
        scores={"validation": recommendation.validation, "test": recommendation.test},
    )
    if study.manifest:
        card = replace(card, rendering=read_manifest(study.manifest).rendering)
    if not study.weights:
        return card
    weights = read_weights(study.weights)
    backbone = BackboneCard(
        name=recommendation.backbone,
        library=weights.library,
        model=weights.model,
        sha256=file_digest(study.weights),
        options=study.options,
        miniature=study.miniature,
    )
    preprocessing = weights.preprocessing.with_options(study.options)
    return replace(card, backbone=backbone, preprocessing=preprocessing)


@dataclass(frozen=True, kw_only=True)
class LabelImages(WithPlugins):
    """Label a folder of new images with a recommended model."""

    writes = "results/{name}/predictions.csv"

    models: str  # the mark in their folder
    name: str
    folder: str
    group_pattern: str | None = None
    device: Unkeyed[str] = "auto"

    def run(self, output: str) -> None:
        from frozencal.model.labelling import write_labels
        from frozencal.model.model import load_model

        self.load_plugins()
        if not (chosen := Path(self.models).with_name(self.name)).is_dir():
            raise InputError(
                f"predict: no model for {self.name} did better than chance, so {self.folder} was "
                "not labelled. See the warnings in the report."
            )
        model = load_model(chosen, self.device)
        write_labels(output, model, list_images(self.folder), Path(self.folder), self.group_pattern)


@dataclass(frozen=True, kw_only=True)
class PackArchive(FromStudies):
    """Pack all that rebuilding the tables and figures takes. A rebuild tests significance again."""

    writes = "results/{name}/artifact.zip"

    logits: Sequence[str]
    plugins: Sequence[str]
    thumbnails: bool

    def run(self, output: str) -> None:
        members = {EXPERIMENT_MEMBER: Path(self.experiment)}
        members |= {f"objectives/{i}-{Path(f).name}": Path(f) for i, f in enumerate(self.plugins)}
        logits = [file for file in self.logits if not why_lost(file)]
        left_out = {"significance"} if self.thumbnails else {"significance", "thumbnails"}
        for index, study in enumerate(read_experiment(self.experiment).studies):
            files = {kind: Path(path) for kind, path in study.files.items() if kind not in left_out}
            if logits:
                files["logits"] = Path(logits[index])
            members |= {member_of(index, kind, path): path for kind, path in files.items()}
        write_archive(output, members)


# Planning


def plan_model(planner: "FeaturePlanner", planned: PlannedStudy) -> PlannedStudy:
    """Add a study's best model, with its test and its audit, if the study competes for one."""
    config, jobs, study, trained = planner.config, planner.jobs, planned.study, planned.trained
    if not (study.model_name and trained and planned.predictions):
        return planned
    setting, files, cost = trained.setting, dict(planned.files), trained.cost()
    features_mb = setting.dataset.rows * setting.width("2L") * 4 / MB
    cost = replace(cost, memory_mb=cost.memory_mb + 2 * features_mb)
    plugins = scoring_plugins(config)[0]  # their code is in the key of the results
    damaged, tests = None, list(trained.tests)
    if config.analysis.rehearse and setting.backbone:
        sample = partial(RowSelection, whole_groups=config.analysis.answer_for == "group")
        held_out = sample(splits=["train", "val"] if study.folds else ["val"], at_most=_REHEARSED)
        damaged = planner.features(setting, "rehearsed", held_out, View("damaged"))
        test = sample(
            splits=["test"], domains=setting.dataset.train_domains, at_most=_DAMAGED_TESTS
        )
        features = planner.features(setting, "damaged", test, View("damaged"))
        tests.append(StoredSet(eval_set=DAMAGED, features=features))
    building = BuildModel(
        heads=trained.heads,
        predictions=planned.predictions,
        results=files["results"],
        train=trained.train,
        val=trained.val,
        seeds=trained.seeds,
        study=bare(study),
        settings=study.settings,
        policy=Policy(**config.analysis.model_dump(include=field_names(Policy))),
        damaged=damaged,
        plugins=plugins,
    )
    model = jobs.add(study.id, building, cost)
    if not setting.dataset.holds_predictions:  # logits cannot tell which images are alike
        auditing = AuditData(
            model=model,
            train=trained.train,
            val=trained.val,
            test=trained.tests[0].features,
            bins=config.analysis.bins,
            plugins=plugins,
        )
        files["audit"] = jobs.add(study.id, auditing, _audit_cost(setting))
    testing = TestModel(
        model=model,
        predictions=planned.predictions,
        results=files["results"],
        sets=tests,
        manifest=setting.dataset.manifest if setting.dataset.domains else None,
        audit=files.get("audit") if setting.dataset.searches_relatives else None,
        study=bare(study),
        settings=study.settings,
        plugins=plugins,
    )
    files["finalist"] = jobs.add(study.id, testing, cost)
    if config.thumbnails and setting.backbone:
        pictures = MakeThumbnails(audit=files["audit"], manifest=setting.dataset.manifest)
        cost = Cost(seconds=3, memory_mb=1500 + setting.dataset.rows / 1000)
        files["thumbnails"] = jobs.add(study.id, pictures, cost)
    return replace(planned, files=files, model=model)


def _audit_cost(setting: "Setting") -> Cost:
    dataset, width = setting.dataset, setting.width("1L")
    side = min(dataset.rows, width)  # of the matrices that are decomposed
    # An image meets the whitening, the class means, the model's reference and the searches.
    products_an_image = side + 9 * dataset.classes + 2048 + 10 * math.sqrt(dataset.rows)
    held_out_logits = (dataset.rows - dataset.sizes["train"]) * dataset.classes
    floats = (3 * dataset.rows + 2 * side) * width + 10 * side**2 + 8 * held_out_logits
    return Cost(
        flops=2 * dataset.rows * width * products_an_image + 20 * side**3,
        seconds=3,
        memory_mb=1000 + 4 * floats / MB,
    )


def plan_exports(
    jobs: Jobs,
    config: Config,
    studies: Sequence[PlannedStudy],
    published: Mapping[str, Output],
    to_label: UserFile | None,
) -> list[Output]:
    """What is handed on: the models, their labels, and the archive, which runs only on request."""
    _check_groups(config, studies)
    name, tables, plugins = config.name, published["write_tables"], scoring_plugins(config)[0]
    packing = PackArchive(
        experiment=published["describe_experiment"],
        files=[file for each in studies for file in each.files.values()],
        logits=[each.predictions for each in studies if config.archive_logits and each.predictions],
        plugins=config.plugins,
        thumbnails=config.archive_thumbnails,
    )
    outputs = [jobs.add(name, packing, tables.job.cost)]
    served = {
        each.study.id: StudyFiles(
            model=each.model,
            finalist=each.files["finalist"],
            manifest=each.trained.setting.dataset.manifest,
            weights=each.trained.setting.weights,
            options=each.trained.setting.options,
            miniature=each.study.miniature,
            normalize=each.trained.setting.normalize,
        )
        for each in studies
        if each.model and each.trained
    }
    if served and (config.export or to_label):
        models = jobs.add(name, ExportModels(tables=tables, studies=served, plugins=plugins))
        outputs.append(models)
        if config.predict and config.predict.model and to_label:
            labelling = LabelImages(
                models=models,
                name=config.predict.model,
                folder=to_label,
                group_pattern=config.predict.group_pattern,
                plugins=plugins,
                device=config.device,
            )
            outputs.append(jobs.add(name, labelling, Cost(seconds=600, memory_mb=4000, threads=8)))
    return outputs


def _check_groups(config: Config, studies: Sequence[PlannedStudy]) -> None:
    """Stop before any work if there are no cases to answer for. Jobs check published datasets."""
    is_for_cases = config.analysis.answer_for == "group"
    if config.predict and bool(config.predict.group_pattern) != is_for_cases:
        raise InputError(
            "predict.group_pattern says which new images are one case. Give it if, and only if, "
            "analysis.answer_for is group."
        )
    if not is_for_cases:
        return
    from frozencal.data.reading import read_source  # slow to import
    from frozencal.model.cases import groups_by_pattern, require_cases

    if config.predict and config.predict.group_pattern:
        folder = Path(config.predict.folder)
        groups_by_pattern(list_images(folder), folder, config.predict.group_pattern)
    for name in sorted({each.study.dataset for each in studies if each.model}):
        if (source := config.datasets[name].source()).catalogued:
            continue
        entries = [] if source.embedded else read_source(source).entries
        try:
            require_cases([each.group for each in entries], (each.label for each in entries))
        except InputError as error:
            raise InputError(f"datasets.{name}: {error}") from error


def choose_model_to_predict_with(config: Config, studies: list[PlannedStudy]) -> None:
    assert config.predict
    can_read_images = [
        each.study for each in studies if each.trained and each.trained.setting.weights
    ]
    names = list(dict.fromkeys(filter(None, (study.model_name for study in can_read_images))))
    if not names:
        raise InputError(
            "predict: no model of this experiment can read images. It takes a probing or "
            "few_shot setting with a backbone; add one, or remove predict."
        )
    chosen = config.predict.model
    if chosen is None and len({name.removesuffix(".prompt") for name in names}) == 1:
        config.predict.model = names[0]
    elif chosen not in names:
        raise InputError(
            f"predict.model: say which model labels the images{did_you_mean(chosen or '', names)}. "
            f"Choose from: {', '.join(names)}."
        )
