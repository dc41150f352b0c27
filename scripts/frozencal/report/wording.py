"""Numbers, lists and terms as they stand in a sentence or a table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import pandas as pd

from frozencal.model.rules import Assessment
from frozencal.papers.shown import ShownTable
from frozencal.report.contents import StudyTables
from frozencal.sentences import share

# Numbers and lists as they stand in a sentence.

MOST_NAMES = 3


def number(value: float | None, form: str = ".3f") -> str:
    return "" if value is None or pd.isna(value) else format(value, form)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def listed(names: Iterable[str]) -> str:
    """Such as "a, b, c and 4 more"."""
    names = list(names)
    if len(names) > MOST_NAMES + 1:
        names[MOST_NAMES:] = [f"{len(names) - MOST_NAMES} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def listed_are(names: Iterable[str]) -> str:
    """Such as "a is", or "a and b are"."""
    names = list(names)
    return f"{listed(names)} {'is' if len(names) == 1 else 'are'}"


def wrong_share(assessment: Assessment) -> str:
    """The error among the answered images with its interval, or "" if none was answered."""
    error, low, high = assessment.error, assessment.error_low, assessment.error_high
    if error is None or low is None or high is None:
        return ""
    return f"{share(error)}, 95% interval {share(low)} to {share(high)}"


MOST_ROWS = 200  # the CSV files hold the rest

Row = TypeVar("Row")


def table(
    name: str,
    title: str,
    caption: str,
    rows: Iterable[Row],
    entries: Callable[[Row], Mapping[str, object]],
) -> ShownTable:
    """`entries` gives a row's text by column heading. Columns left empty are dropped."""
    rows = list(rows)
    if len(rows) > MOST_ROWS:
        caption += f" These are the first {MOST_ROWS} of {len(rows):,} rows."
    written = [entries(row) for row in rows[:MOST_ROWS]]
    columns = {
        heading: [str(row[heading]) for row in written] for heading in next(iter(written), ())
    }
    frame = pd.DataFrame({heading: texts for heading, texts in columns.items() if any(texts)})
    return ShownTable(name, title, caption, frame)


# The terms and methods that a report uses, each in a sentence.

# Why a candidate could not compete for the model, by its standing.
BARS = {
    "too_many_weights": "the calibrator has too many weights for so few validation images",
    "uncalibrated": "the calibrated form competes in its place",
    "other_settings": "other parameters, or more shots, compete in its place",
}

TERMS = {
    "Abstain": "The model gives no answer, because its confidence is under the threshold or the "
    "image is unfamiliar.",
    "Confidence": "The probability that the model gives to its top class.",
    "Logits": "A score for each class, from which the probabilities are computed.",
    "Backbone": "The frozen network that turns an image into features.",
    "Probe, or head": "A linear classifier on those features: of the backbone's last layer (1L), "
    "or of two layers (2L).",
    "Prompt": "Words before the class names, learned for a vision-language model from a few "
    "images a class (shots).",
    "Calibrator": "A correction of the probabilities, fitted on validation data after training.",
    "Baseline": "The usual method, which the others are tested against.",
    "Recommended model": "The one model that is exported: a method's first seed, or under folds "
    "the average of its heads. The baseline model is built from the baseline in the same way.",
    "Seed": "One repeat of a method's training, with other random choices or another fold.",
    "Fold": "One of several parts of the labelled images. Each in turn validates a head that was "
    "trained on the others.",
    "Miniature": "The demo's tiny stand-in for CLIP. Its scores say nothing about a real one.",
    "Study": "One set of comparable runs: a dataset, a backbone and, for prompts, a protocol.",
    "Validation and test": "Validation data makes every choice. Test data only scores it.",
    "Domain": "Where an image comes from, such as a site, a camera or a style.",
    "Shifted set": "Test images unlike the training images: from another domain or dataset, or "
    "corrupted. blur-3 is blur at strength 3 of 5.",
    "ECE": "Expected calibration error: the average gap between confidence and accuracy. Lower is "
    "better.",
    "Noise floor": "The ECE that a perfectly calibrated model would score on a test set of this "
    "size, as a range from its mean to its 97.5th percentile.",
    "NLL and Brier score": "Two scores of the probabilities, which reward both accuracy and "
    "calibration. Lower is better.",
    "Balanced accuracy": "Accuracy with every class counted equally.",
    "AUROC": "How well the probabilities rank a class's images above the others. 1 is best.",
    "AURC": "The error among the answered images, averaged over all thresholds. Lower is better.",
}


def method_summaries(studies: Sequence[StudyTables]) -> dict[str, str]:
    """What each method that ran does, by title."""
    methods = [
        study.entry.method(name)
        for column in ("objective", "calibrator")
        for study in studies
        for name in study["summary"][column].unique()
    ]
    return {
        capitalised(each.title): each.summary
        + (f" Any result {each.caveat}." if each.caveat else "")
        for each in methods
        if each.summary
    }
