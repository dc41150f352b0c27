"""The model, from building to serving: predict with it, check it, recalibrate it, save it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from frozencal.arrays import Array
from frozencal.calibrators import Calibrator
from frozencal.errors import InputError
from frozencal.features import Examples, FeatureSet
from frozencal.files import PathLike
from frozencal.findings import Finding, warn
from frozencal.heads import Head
from frozencal.inputs import checked_features, class_indices, group_indices, in_column_order
from frozencal.model import checking, recalibration
from frozencal.model.cases import (
    Cases,
    Pooling,
    as_cases,
    groups_by_pattern,
    held_back_if_small,
    labelled_cases,
    require_groups,
)
from frozencal.model.change import change_of
from frozencal.model.drift import Drift, find_drift
from frozencal.model.evaluation import Scorecard
from frozencal.model.familiarity import rival_distance, unfamiliarity
from frozencal.model.folder import Card, card_of, find_model, read_parts, write_model
from frozencal.model.promise import NOUNS, AnswerFor, Promise
from frozencal.model.rules import (
    Decisions,
    HeldOut,
    Rules,
    ShareShift,
    decide,
    probabilities_of,
    with_threshold,
)

if TYPE_CHECKING:
    from frozencal.model.reader import ImageReader, Picture, Pictures

_ROWS_AT_ONCE = 4096


def load_model(path: PathLike, device: str = "auto") -> "Model":
    """Open a folder under `results/<name>/models/`. It needs no network."""
    folder = find_model(path)
    model = Model(**read_parts(folder))
    if model.about.preprocessing:
        from frozencal.model.reader import ImageReader  # features alone need no image libraries

        model.reader = ImageReader(folder, model.about, device)
    return model


@dataclass(kw_only=True, eq=False, repr=False)
class Model:
    """A backbone, a head, a calibrator and the rules that say when to answer.

    Methods take `images` (a folder, a file, a PIL image, or a list of files or PIL images) or
    `features` [rows, width], the final ones followed by the middle ones if the head uses them.
    A model that answers for groups also takes `groups`, each row's, and gives a row for each.
    """

    classes: list[str]
    head: Head
    calibrator: Calibrator | None
    rules: Rules
    about: Card
    reference: Array | None = None  # [rows, final width] training features of length 1
    reference_labels: Array | None = None  # [rows] only if it rehearsed
    look: Array | None = None  # how the labelled images look; see change.py
    damage_axis: Array | None = None  # from those toward their rehearsed copies
    pooling: Pooling | None = None  # if it answers for groups
    held_out: HeldOut | None = None  # a row for each image, or for each case
    rehearsed: Array | None = None  # damaged copies; see rehearsal.py
    learnt_from: Array | None = None  # sorted ids of content; see memory.py
    tested: Array | None = None  # its decisions on the test set; see replacement.py
    shift: ShareShift | None = None
    checksums: Mapping[str, str] | None = None  # of the files that it was read from
    reader: "ImageReader | None" = None  # None without a backbone

    def __repr__(self) -> str:
        return (
            f"<frozencal.Model: {self.about.method}, {len(self.classes)} classes. {self.promise}>"
        )

    @property
    def card(self) -> dict[str, Any]:
        """Everything in model.json."""
        return card_of(self, self.checksums or {})

    @property
    def weights(self) -> Path | None:
        """The backbone's file, if it has one."""
        return self.reader.weights if self.reader else None

    @property
    def promise(self) -> Promise:
        return self.rules.promise

    @property
    def threshold(self) -> float | None:
        """The lowest confidence that is answered. Setting it by hand voids the promise."""
        return self.promise.threshold

    @threshold.setter
    def threshold(self, value: float | None) -> None:
        value = None if value is None else float(value)
        self.rules = with_threshold(self.rules, value, self.promise.target_error)

    def predict_proba(
        self, images: "Pictures | None" = None, *, features: Any = None, groups: Any = None
    ) -> Array:
        """Calibrated probabilities [rows, classes], in the order of `classes`.

        Without `groups` each row stands alone.
        """
        if groups is None:
            return probabilities_of(self.logits(self._read(images, features)))
        return probabilities_of(self.logits(*self._read_cases(images, features, groups)))

    def predict(
        self, images: "Pictures | None" = None, *, features: Any = None, groups: Any = None
    ) -> pd.DataFrame:
        """The table of answers. It starts with the group, or with the path if files were given."""
        pictures = self.listed(images)
        values, cases = self._read_cases(pictures, features, groups)
        table = self.decisions(values, cases).table(self.classes)
        if cases:
            return cases.before(table)
        if pictures and all(isinstance(picture, str | Path) for picture in pictures):
            table.insert(0, "path", [str(picture) for picture in pictures])
        return table

    def drift(
        self, images: "Pictures | None" = None, *, features: Any = None, groups: Any = None
    ) -> Drift:
        """Whether these are like the images that the model was tested on. It needs no labels."""
        return self.drift_from(self.drift_scores(*self._read_cases(images, features, groups)))

    def suggest(
        self, images: "Pictures | None" = None, count: int = 100, *, features: Any = None
    ) -> pd.DataFrame:
        """The rows that are most worth labelling, best first, indexed by their positions."""
        from frozencal.model import suggesting  # predicting needs none of it

        suggesting.require_count(count)
        pictures = self.listed(images)
        return suggesting.suggest(self, self._read(pictures, features), pictures, count)

    def encode(self, images: "Pictures") -> Array:
        """The backbone's features [rows, final + middle]."""
        return self.images().encode(images)

    def evaluate(
        self,
        images: "Pictures | None" = None,
        labels: Any = None,
        *,
        features: Any = None,
        groups: Any = None,
        domains: Any = None,
        find_relatives: bool = True,
        **dataset_keys: Any,
    ) -> Scorecard:
        """Score the model on labelled rows, and check its promise.

        Without `labels`, `images` is a folder of class folders or a label table, which is read as
        a dataset with `dataset_keys` is. Related rows count as one, and those that the model has
        seen count for nothing, unless `find_relatives=False`.
        """
        given = checking.Given(images, features, labels, groups, domains, find_relatives)
        return checking.evaluate_model(self, given.listed(self, self.classes, dataset_keys))

    def recalibrate(
        self,
        images: "Pictures | None" = None,
        labels: Any = None,
        *,
        features: Any = None,
        groups: Any = None,
        calibrator: str | None = None,
        class_shares: Any = None,
        **options: Any,
    ) -> "Model":
        """A new model with the same head, for images like these. This one is unchanged.

        Labelled rows, as for `evaluate`, refit the calibrator, the threshold, the label sets and
        the flag. `calibrator` names another kind, or is "keep" for threshold and sets alone.
        `class_shares` needs no labels: it gives each class's new share, or is "estimate" to
        find them from unlabelled rows. `options` are fields of `Policy`, or keys of a dataset.
        """
        asked = {key: options.pop(key) for key in vars(self.rules.policy) if key in options}
        policy = replace(self.rules.policy, **asked)
        keeps_calibrator = calibrator == "keep" or class_shares is not None
        if keeps_calibrator and policy.answer_for != self.promise.answer_for:
            raise InputError(
                "Another answer_for needs a new calibrator. Give labelled images, without "
                'class_shares or calibrator="keep".'
            )
        if keeps_calibrator and asked.get("unfamiliar_rate") and self.reference is None:
            raise InputError(
                "This model has no unfamiliar flag to give a rate. To add one, give labelled "
                'images, without class_shares or calibrator="keep".'
            )
        if class_shares is None:
            find_relatives = options.pop("find_relatives", True)
            given = checking.Given(images, features, labels, groups, find_relatives=find_relatives)
            given = given.listed(self, self.classes, options)
            rows = self.read_labelled(given, self.classes, policy.answer_for)
            return recalibration.on_labelled(self, rows, policy, calibrator)
        is_estimated = isinstance(class_shares, str) and class_shares == "estimate"
        if is_estimated and groups is None and "group_pattern" in options and images is not None:
            root = Path(images) if isinstance(images, str | Path) else None
            images = [Path(str(each)) for each in self.images().listed(images)]
            groups = groups_by_pattern(images, root, options.pop("group_pattern"))
        if options or labels is not None or calibrator is not None:
            raise InputError("class_shares is for when there are no labels. Give one or the other.")
        if is_estimated:
            values, cases = self._read_cases(images, features, groups)
            return recalibration.on_estimated_shares(self, values, cases, policy)
        if any(each is not None for each in (images, features, groups)):
            raise InputError('Given class_shares need no images. To use them, pass "estimate".')
        return recalibration.on_given_shares(self, class_shares, policy)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Other files in `folder` stay. A model in it is replaced only with `overwrite`."""
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(
                f"A model with a threshold of {self.threshold:g} would not load again. "
                "Set one from 0 to 1, or None to answer nothing."
            )
        return write_model(folder, self, self.weights, overwrite=overwrite)

    def export_onnx(self, file: PathLike, *, overwrite: bool = False) -> float:
        """Write one ONNX file, and return how far it was from this model on test inputs."""
        from frozencal.model.onnx import export_onnx  # imports torch

        return export_onnx(Path(file), self, overwrite)

    # These take features that are checked already, and scaled as the head was trained on them.
    # With `cases` they give a row for each. Without, a model of cases takes each row as one.

    def to_answer(self, examples: Examples) -> tuple[Cases | None, Examples]:
        """The cases, if it answers for those, and one example for each of its answers."""
        return labelled_cases(examples) if self.pooling else (None, examples)

    def logits(self, features: Array, cases: Cases | None = None) -> Array:
        """Calibrated."""
        return self._pooled_and_shifted(self.image_logits(features), cases)

    def _pooled_and_shifted(self, logits: Array, cases: Cases | None) -> Array:
        if self.pooling:
            logits = self.pooling.logits(logits, cases or Cases(np.arange(len(logits))))
        return self.shift.apply(logits) if self.shift else logits

    def image_logits(self, features: Array) -> Array:
        """Calibrated, and before any pooling or new class shares."""
        logits = self.head_logits(features)
        return self.calibrator.apply(logits) if self.calibrator else logits

    def head_logits(self, features: Array) -> Array:
        """Summed in float64, so that a row's logits do not depend on the rows beside it."""
        precise = replace(self.head, weight=self.head.weight.astype(np.float64))
        pieces = np.array_split(features, 1 + len(features) // _ROWS_AT_ONCE)
        return np.concatenate([precise.logits(piece) for piece in pieces])

    def unfamiliarity(self, features: Array, cases: Cases | None = None) -> Array | None:
        if self.reference is None:
            return None
        scores = unfamiliarity(features, self.reference)
        return cases.mean(scores) if cases else scores

    def rival(self, features: Array, cases: Cases | None = None) -> Array | None:
        if self.reference is None or self.reference_labels is None:
            return None
        scores = rival_distance(features, self.reference, self.reference_labels)
        return cases.mean(scores) if cases else scores

    def change(self, features: Array, cases: Cases | None = None) -> Array | None:
        """None also where the features lack the middle ones."""
        layout = self.about.features
        if self.look is None or features.shape[1] < layout.final_width + layout.middle_width:
            return None
        change = change_of(features, layout.final_width, self.look, self.damage_axis)
        return cases.mean(change) if cases else change

    def decisions(self, features: Array, cases: Cases | None = None) -> Decisions:
        return self.logits_and_decisions(features, cases)[1]

    def logits_and_decisions(
        self, features: Array, cases: Cases | None = None
    ) -> tuple[Array, Decisions]:
        image_logits = self.image_logits(features)
        logits = self._pooled_and_shifted(image_logits, cases)
        probabilities = probabilities_of(logits)
        change = None if self.rules.changed_above is None else self.change(features, cases)
        if change is None and self.rules.changed_above is not None:
            warn(Finding("no_middle_features"), stacklevel=4)
        scores = self.unfamiliarity(features, cases)
        rival = None if self.rules.rival_ratio is None else self.rival(features, cases)
        found = decide(self.rules, probabilities, scores, change, rival)
        sizes = cases.sizes(image_logits) if cases else np.ones(len(features))
        return logits, self.for_sizes(found, probabilities, sizes)

    def for_sizes(
        self, found: Decisions, probabilities: Any, sizes: Any, xp: Any = np
    ) -> Decisions:
        """Cases of fewer images than were tested must be surer."""
        if self.pooling is None:
            return found
        is_small, shares = sizes < self.pooling.fewest_images, (self.shift or self.pooling).shares
        return held_back_if_small(found, probabilities, is_small, self.rules, shares, xp)

    def drift_scores(self, features: Array, cases: Cases | None = None) -> dict[str, Array]:
        """What `drift_from` needs of each row, so that a large batch can be read in pieces."""
        logits = replace(self, shift=None).logits(features, cases)
        distances = self.unfamiliarity(features, cases), self.change(features, cases)
        return _drift_scores(logits, *distances)

    def drift_from(self, scores: dict[str, Array]) -> Drift:
        if (rows := self.held_out) is None:
            raise InputError(
                "This model keeps no held-out predictions to compare with, so it cannot tell "
                "drift. Export it again, or recalibrate it with labelled images."
            )
        drift = find_drift(
            scores, _drift_scores(rows.logits, rows.unfamiliarity, rows.change), rows.groups
        )
        has_promise = bool(self.threshold is not None and self.promise.assurance)
        return replace(drift, has_promise=has_promise, noun=NOUNS[self.promise.answer_for])

    # From what users give to such features.

    def images(self) -> "ImageReader":
        if self.reader is None:
            raise InputError(
                "This model was trained on precomputed features and has no backbone. "
                "In Python, pass features= in place of images."
            )
        return self.reader

    def listed(self, images: "Pictures | None") -> "list[Picture] | None":
        return None if images is None else self.images().listed(images)

    def cases(self, groups: Any, rows: int) -> Cases | None:
        """None if it answers for images. It stops unless groups come just where it needs them."""
        if self.pooling:
            require_groups(groups is not None)
            return Cases.named(groups, rows)
        if groups is not None:
            raise InputError(
                "This model answers for each image, so it takes no groups here. Leave them out, "
                "or train or recalibrate it with answer_for: group."
            )
        return None

    def _read_cases(
        self, images: "Pictures | None", features: Any, groups: Any
    ) -> tuple[Array, Cases | None]:
        """Groups are checked before any image is encoded."""
        if images is None:
            values = self._read(None, features)
            return values, self.cases(groups, len(values))
        pictures = self.images().listed(images)
        cases = self.cases(groups, len(pictures))
        return self._read(pictures, features), cases

    def _read(self, images: "Pictures | None", features: Any) -> Array:
        if (images is None) == (features is None):
            raise InputError("Give either images or features=.")
        layout = self.about.features
        if images is not None:
            return layout.prepare(self.encode(images))
        widths = [layout.width, layout.final_width + layout.middle_width]
        ordered = in_column_order(features, layout.columns)
        return layout.prepare(checked_features("features", ordered, widths))

    def read_labelled(
        self, given: checking.Given, classes: list[str], answer_for: AnswerFor
    ) -> FeatureSet:
        """Of rows that are listed already. Labels are checked before any image is encoded."""
        images, features = given.images, given.features
        rows = len(self._read(None, features) if images is None else images)
        if not rows:
            raise InputError("features has no rows.")
        examples = Examples(
            ids=[str(row) for row in range(rows)],
            labels=class_indices(given.labels, classes, rows),
            groups=group_indices(given.groups, rows),
            folds=np.full(rows, -1),
            classes=classes,
        )
        if answer_for == "group":
            examples = as_cases(examples, given.groups)
        found = FeatureSet(self._read(images, features), self.about.features.final_width, examples)
        if not given.find_relatives:
            return found
        from frozencal.model.relatives import independent_rows  # predicting needs none of it

        return independent_rows(self, found, images, given.groups)


def _drift_scores(
    logits: Array, unfamiliarity: Array | None, change: Array | None
) -> dict[str, Array]:
    # Log odds, since confidences near 1 are rounded into ties.
    ordered = np.sort(logits, axis=1)
    odds = ordered[:, -1] - logsumexp(ordered[:, :-1], axis=1)
    scores = {"predicted": logits.argmax(axis=1), "confidence": odds}
    distances = {"unfamiliarity": unfamiliarity, "change": change}
    return scores | {name: each for name, each in distances.items() if each is not None}
