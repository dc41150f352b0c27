"""Try a finished model on labelled images that it has not seen: `Model.evaluate`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from frozencal.analysis.results import Outcomes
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
    domains: Sequence[str] = ()  # of each row, if any has one

    @property
    def outcomes(self) -> Outcomes:
        decisions = self.decisions
        return Outcomes(self.labels, self.groups, decisions.predicted, decisions.confidence)

    def take(self, rows: Array) -> "Decided":
        decisions = Decisions(**{n: each[rows] for n, each in self.decisions.arrays().items()})
        domains = np.array(self.domains, object)[rows].tolist() if self.domains else ()
        return Decided(self.ids[rows], self.labels[rows], self.groups[rows], decisions, domains)

    def by_domain(self) -> dict[str, "Decided"]:
        """In the order of their names, which is "" for the rows that have none."""
        domains = np.array(self.domains, object)
        return {name: self.take(domains == name) for name in sorted(set(self.domains))}

    def assess(self, promise: Promise) -> Assessment:
        decisions = self.decisions
        if decisions.label_set is not None and self.labels.max() >= decisions.label_set.shape[1]:
            decisions = replace(decisions, label_set=None)
        found = assess(decisions, self.labels, self.groups, promise.catches)
        return replace(found, answer_for=promise.answer_for)


@dataclass(frozen=True)
class Given:
    """Labelled rows as a user hands them over."""

    images: Any = None
    features: Any = None
    labels: Any = None
    groups: Any = None
    domains: Any = None
    find_relatives: bool = True

    def listed(self, model: "Model", classes: list[str], keys: Mapping[str, Any]) -> "Given":
        """With the images in a list. A folder or table without `labels` is read as a dataset.

        `classes` are beyond doubt in it, and `keys` are those of a dataset.
        """
        if self.labels is None and isinstance(self.images, str | Path):
            found = model.images().labelled(self.images, classes, keys)
            return replace(
                self,
                images=found.paths,
                labels=found.labels,
                groups=found.groups if self.groups is None else self.groups,
                domains=found.domains if self.domains is None else self.domains,
            )
        if self.labels is None:
            raise InputError(
                "Give labels=, one for each row. Only a folder of class folders or a label table "
                "brings its own."
            )
        if keys:
            raise InputError(f"{next(iter(keys))}= is unknown, or has no use beside labels=.")
        return replace(self, images=model.listed(self.images))


def decide_on(model: "Model", given: Given) -> tuple[Decided, Array, list[str]]:
    """On the listed rows that are new to the model, whose ids are their first positions.

    Also returns their calibrated logits, and the classes that the labels index.
    """
    domains = _domain_names(given)
    labels, classes = _with_other_classes(given.labels, model.classes)
    rows = model.read_labelled(replace(given, labels=labels), classes, model.promise.answer_for)
    warn_of_reuse(model, rows.values)
    cases, truth = model.to_answer(rows.examples)
    logits, decisions = model.logits_and_decisions(rows.values, cases)
    positions = np.array(rows.examples.ids, np.int64)[cases.first if cases else slice(None)]
    domains = [domains[row] for row in positions] if domains else []
    return Decided(positions, truth.labels, truth.groups, decisions, domains), logits, classes


def _domain_names(given: Given) -> list[str]:
    if given.domains is None:
        return []
    names: list[str] = np.asarray(on_host(given.domains)).astype(str).ravel().tolist()
    if len(names) != np.size(on_host(given.labels)):
        raise InputError(f"domains must have one entry for each label, not {len(names):,} in all.")
    return names


def _with_other_classes(labels: Any, classes: list[str]) -> tuple[Any, list[str]]:
    """The labels as names, and the classes followed by the labels that are none of them."""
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
    decided, logits, classes = decide_on(model, given)
    is_own = decided.labels < len(model.classes)
    own, others, promise = decided.take(is_own), decided.take(~is_own), model.promise
    card = Scorecard(scores={}, promise=promise)
    if is_own.any():
        card = replace(
            card,
            scores=score(Answers(logits[is_own], own.labels, own.groups)),
            assessment=own.assess(promise),
            domains={name: rows.assess(promise) for name, rows in own.by_domain().items() if name},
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
