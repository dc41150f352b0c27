"""Try a finished model on labelled images that it has not seen: `Model.evaluate`."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from frozencal.arrays import Array
from frozencal.errors import InputError, did_you_mean
from frozencal.inputs import class_indices, on_host
from frozencal.metrics import Answers, score
from frozencal.model.evaluation import OtherClasses, Scorecard
from frozencal.model.promise import Promise
from frozencal.model.recalibration import warn_of_reuse
from frozencal.model.rules import Assessment, Decisions, assess

if TYPE_CHECKING:
    from frozencal.model.model import Model


@dataclass(frozen=True)
class Decided:
    """A model's decisions beside the truth, a row for each image or case."""

    ids: Array  # equal for the same image or case, whichever model decided
    labels: Array  # indexing the model's classes, and beyond them for a class that it lacks
    groups: Array
    decisions: Decisions

    def take(self, rows: Array) -> "Decided":
        decisions = Decisions(**{n: each[rows] for n, each in self.decisions.arrays().items()})
        return Decided(self.ids[rows], self.labels[rows], self.groups[rows], decisions)

    def assess(self, promise: Promise) -> Assessment:
        decisions = self.decisions
        if decisions.label_set is not None and self.labels.max() >= decisions.label_set.shape[1]:
            decisions = replace(decisions, label_set=None)
        found = assess(decisions, self.labels, self.groups, promise.catches)
        return replace(found, answer_for=promise.answer_for)


@dataclass(frozen=True)
class Given:
    """Labelled rows as a user hands them over, with the labels read out of a folder or table."""

    images: Any
    features: Any
    labels: Any
    groups: Any
    domains: Any
    keys: dict[str, Any]

    def listed_for(self, model: "Model") -> "Given":
        if self.images is None:
            return self
        if self.labels is not None or not isinstance(self.images, str | Path):
            return replace(self, images=model.images().listed(self.images))
        keys = dict(self.keys)
        kept = {"find_relatives": keys.pop("find_relatives", True)}
        found = model.images().labelled(self.images, model.classes, keys)
        groups = found.groups if self.groups is None else self.groups
        domains = found.domains if self.domains is None else self.domains
        return Given(found.paths, self.features, found.labels, groups, domains, kept)


def decide_on(model: "Model", given: Given) -> tuple[Decided, Array, list[str]]:
    """On the rows that are new to the model, whose ids are their first positions in `given`.

    Also returns their calibrated logits, and the classes that the labels index.
    """
    labels, classes = _with_other_classes(given.labels, model.classes)
    rows = model.read_labelled(
        given.images, given.features, labels, given.groups, dict(given.keys), classes=classes
    )
    warn_of_reuse(model, rows.values)
    cases, truth = model.to_answer(rows.examples)
    positions = np.array(rows.examples.ids, np.int64)[cases.first if cases else slice(None)]
    decided = Decided(positions, truth.labels, truth.groups, model.decisions(rows.values, cases))
    return decided, model.logits(rows.values, cases), classes


def _with_other_classes(labels: Any, classes: list[str]) -> tuple[Any, list[str]]:
    """The labels as names, and the classes followed by the labels that are none of them."""
    if labels is None:
        return None, classes
    column = np.asarray(on_host(labels), object)
    with suppress(InputError):
        class_indices(column, classes, column.size)
        return labels, classes
    texts = list(dict.fromkeys(map(str, column.ravel())))
    places = class_indices(column, texts, len(column) if column.ndim else 1)  # stops at a blank
    names = [_class_named(text, classes) for text in texts]
    return np.array(names, object)[places], [*classes, *sorted(set(names) - set(classes))]


def _class_named(label: str, classes: list[str]) -> str:
    with suppress(InputError):
        return classes[int(class_indices([label], classes, 1)[0])]
    return label


def evaluate_model(model: "Model", given: Given) -> Scorecard:
    given = given.listed_for(model)
    domains = _domain_names(given)
    decided, logits, classes = decide_on(model, given)
    is_own = decided.labels < len(model.classes)
    own, others, promise = decided.take(is_own), decided.take(~is_own), model.promise
    card = Scorecard(scores={}, promise=promise)
    if is_own.any():
        of_row = np.full(len(own.ids), "") if domains is None else domains[own.ids]
        names = sorted(set(of_row.tolist()) - {""})
        card = replace(
            card,
            scores=score(Answers(logits[is_own], own.labels, own.groups)),
            assessment=own.assess(promise),
            domains={name: own.take(of_row == name).assess(promise) for name in names},
        )
    if is_own.all():
        return card
    names = [classes[label] for label in np.unique(others.labels)]
    lacking = OtherClasses(
        classes=names,
        hint=did_you_mean(names[0], model.classes),
        alone=others.assess(promise),
        with_the_rest=decided.assess(promise),
    )
    return replace(card, other_classes=lacking)


def _domain_names(given: Given) -> Array | None:
    if given.domains is None or given.labels is None:
        return None
    names = np.asarray(on_host(given.domains)).astype(str).ravel()
    if len(names) != np.size(on_host(given.labels)):
        raise InputError(f"domains must have one entry for each label, not {len(names):,} in all.")
    return names
