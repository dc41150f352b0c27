"""The terms and methods that a report uses, each in a sentence."""

from collections.abc import Sequence

from frozencal.report.studies import StudyTables
from frozencal.report.wording import capitalised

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
    "Seed": "One repeat of a method's training, with other random choices or another fold.",
    "Fold": "One of several parts of the labelled images. Each in turn validates a head that was "
    "trained on the others.",
    "Miniature": "The demo's tiny stand-in for CLIP. Its scores say nothing about a real one.",
    "Study": "One set of comparable runs: a dataset, a backbone and, for prompts, a protocol.",
    "Validation and test": "Validation data makes every choice. Test data only scores it.",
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
