"""A recommended model on the test set: its promise, classes, shifted sets and doubtful images."""

from dataclasses import dataclass

import pandas as pd

from frozencal.model.audit import GALLERY_SIZE, KINDS, Kind, Suspect
from frozencal.model.rules import verdict
from frozencal.papers.shown import ShownTable
from frozencal.report.contents import RecommendedModel
from frozencal.report.decision import VERDICTS, is_missed
from frozencal.report.wording import capitalised, number, table
from frozencal.sentences import counted, out_of, share

# A recommended model on the test set: its promise, its classes and its shifted sets.

LARGEST_MATRIX = 20  # classes; beyond that, the commonest confusions are listed instead
MOST_CONFUSIONS = 25


@dataclass(frozen=True)
class ModelDetails:
    paragraphs: list[str]
    methods: dict[str, str]  # what each part of its title means
    shifted: ShownTable
    tables: list[ShownTable]
    matrix: pd.DataFrame | None
    reason: str


def model_details(model: RecommendedModel) -> ModelDetails:
    confusion = model.study["confusion"]
    classes = list(dict.fromkeys([*confusion["true"], *confusion["predicted"]]))
    tables, matrix = [_by_class(confusion)], None
    if len(classes) <= LARGEST_MATRIX:
        counts = confusion.groupby(["true", "predicted"])["count"].sum().unstack(fill_value=0)
        matrix = counts.reindex(index=classes, columns=classes, fill_value=0).astype(int)
    else:
        tables.append(_commonest_confusions(confusion))
    methods = {
        capitalised(each.title): each.summary
        for each in model.study.methods_of(model.choice.candidate)
        if each.summary
    }
    return ModelDetails(
        _paragraphs(model), methods, _shifted_sets(model), tables, matrix, _reason(model)
    )


def _paragraphs(model: RecommendedModel) -> list[str]:
    choice, test = model.choice, model.choice.assessments["test"]
    paragraphs = []
    if choice.threshold is not None:  # otherwise the promise is a caution at the top of the page
        paragraphs.append(str(choice.promise))
        if is_missed(test, choice.target_error):
            paragraphs[-1] += " The test set did not bear this out."
    if test.share_flagged is not None:
        flagged = out_of(test.share_flagged * test.images, test.images)
        paragraphs.append(
            "It flags an image that is far from all training images as unfamiliar, and abstains "
            f"on it. It flagged {flagged} test images."
        )
    if test.set_coverage is not None:
        paragraphs.append(
            "Every image gets a label set, the classes that it could be. On the test set these "
            f"hold the true class for {share(test.set_coverage)} of images, with "
            f"{test.set_size:.2f} classes on average."
        )
    return paragraphs


def _reason(model: RecommendedModel) -> str:
    heads = model.choice.heads_averaged
    averaged = f" It is the average of {heads} heads, one from each fold." if heads > 1 else ""
    return f"{model.choice.reason}{averaged} The CSV files call it {model.choice.candidate}."


def _shifted_sets(model: RecommendedModel) -> ShownTable:
    choice = model.choice

    def entries(name: str) -> dict[str, str]:
        each = choice.assessments[name]
        errors = each.error, each.error_low, each.error_high
        return {
            "Set": name,
            "Accuracy": share(each.accuracy),
            "Wrong answers": _share_if_known(errors[0]),
            "Answered": share(each.share_answered),
            "Target": VERDICTS[verdict(each, choice.target_error)][1],
            "Wrong, counted": out_of(each.wrong, each.answered),
            "95% interval": " to ".join(filter(None, map(_share_if_known, errors[1:]))),
            "Unfamiliar": _share_if_known(each.share_flagged),
            "Label sets right": _share_if_known(each.set_coverage),
            "Set size": number(each.set_size, ".2f"),
        }

    shifted = [name for name in choice.assessments if name != "test"]
    shifted.sort(key=lambda name: choice.assessments[name].accuracy)
    return table(
        "shifted",
        "On shifted images",
        "The same model and threshold, with nothing refitted. After the test set, the lowest "
        "accuracy comes first. Source: tables/decisions.csv.",
        ["test", *shifted] if shifted else [],
        entries,
    )


def _share_if_known(fraction: float | None) -> str:
    return "" if fraction is None else share(fraction)


def _by_class(confusion: pd.DataFrame) -> ShownTable:
    is_wrong = confusion["true"] != confusion["predicted"]
    counts = confusion.assign(
        wrong=confusion["answered"] * is_wrong, mistakes=confusion["count"] * is_wrong
    )
    classes = counts.groupby("true", sort=False)[["count", "answered", "wrong", "mistakes"]].sum()
    return table(
        "classes",
        "Class by class",
        "By true class, with the most wrong answers first and then the most mistakes. A mistake is "
        "a wrong top class, whether or not the model answered. The target is for all answers "
        "together, so a class may fare somewhat worse.",
        classes.sort_values(["wrong", "mistakes"], ascending=False)
        .reset_index()
        .to_dict("records"),
        lambda row: {
            "Class": row["true"],
            "Wrong answers": out_of(row["wrong"], row["answered"]),
            "Mistakes": out_of(row["mistakes"], row["count"]),
            "Wrong answers %": share(row["wrong"] / row["answered"]) if row["answered"] else "",
            "Accuracy": share(1 - row["mistakes"] / row["count"]),
        },
    )


def _commonest_confusions(confusion: pd.DataFrame) -> ShownTable:
    errors = confusion[confusion["true"] != confusion["predicted"]]
    errors = errors.sort_values("count", ascending=False, kind="stable").head(MOST_CONFUSIONS)
    return table(
        "confusion",
        "Commonest confusions",
        "The whole confusion matrix is in tables/confusion.csv.",
        errors.to_dict("records"),
        lambda row: {
            "Confusion": f"{row['true']}, taken for {row['predicted']}",
            "Images": row["count"],
        },
    )


# The images that deserve a look: confident mistakes, and what the data audit suspects.

# Each kind's title, and what to make of it.
_FINDINGS: dict[Kind, tuple[str, str]] = {
    "label_doubt": (
        "Labels that may be wrong",
        "A model that did not train on the image prefers another label. Hard images land here too.",
    ),
    "near_copy": (
        "Near copies across splits",
        "Each pair may be one picture twice, or two shots of one subject. Both flatter the scores. "
        "Images that merely look alike land here too.",
    ),
    "unfamiliar": (
        "Unfamiliar images",
        "These are the furthest from the training images. A few ordinary images always are.",
    ),
}


@dataclass(frozen=True)
class Exhibit:
    ids: list[str]  # the image, then any twin
    pictures: list[bytes]  # JPEG files; none where thumbnails are off
    lines: list[str]


@dataclass(frozen=True)
class Gallery:
    title: str
    caption: str
    exhibits: list[Exhibit]


def confident_mistakes(model: RecommendedModel) -> Gallery:
    images = model.study["images"]
    mistakes = images[images["label"] != images["predicted"]]
    worst = mistakes.sort_values("confidence", ascending=False, kind="stable").head(GALLERY_SIZE)
    exhibits = []
    for row in worst.to_dict("records"):
        guess = f"Model: {row['predicted']}, {share(row['confidence'])}"
        abstained = "Abstained: unfamiliar" if row["unfamiliar"] else "Abstained"
        outcome = abstained if row["abstain"] else "Answered"
        exhibits.append(_exhibit(model, [row["id"]], f"Label: {row['label']}", guess, outcome))
    caption = f"The model's top class is wrong on {counted(len(mistakes), 'test image')}."
    if len(worst) < len(mistakes):
        caption += f" These are the {len(worst)} that it was surest of."
    caption += " tables/images.csv has every test image."
    return Gallery("The most confident mistakes", caption, exhibits)


def audit_galleries(model: RecommendedModel) -> list[Gallery]:
    """One for each kind of finding that occurs."""
    if not (audit := model.audit):
        return []
    return [
        Gallery(
            f"{_FINDINGS[kind][0]} ({count:,})",
            _FINDINGS[kind][1]
            + f" These are the {GALLERY_SIZE} strongest." * (count > GALLERY_SIZE),
            [_finding(model, each) for each in audit.gallery(kind)],
        )
        for kind in KINDS
        if (count := len(audit.of_kind(kind)))
    ]


def audit_summary(model: RecommendedModel) -> str:
    if not (audit := model.audit):
        return ""
    doubts, copies, unfamiliar = (len(audit.of_kind(kind)) for kind in KINDS)
    return (
        f"Among {counted(audit.images, 'image')}, the audit suspects "
        f"{counted(doubts, 'wrong label')}, {counted(copies, 'near copy', 'near copies')} across "
        f"splits and {counted(unfamiliar, 'unfamiliar image')}."
    )


def _finding(model: RecommendedModel, finding: Suspect) -> Exhibit:
    if finding.finding == "near_copy":
        text = f"In {finding.split} and in {finding.other_split}"
        return _exhibit(model, [finding.id, finding.other], text)
    likelier = [f"Looks like: {finding.other}"] if finding.finding == "label_doubt" else []
    return _exhibit(
        model, [finding.id], f"Label: {finding.label}", *likelier, f"In {finding.split}"
    )


def _exhibit(model: RecommendedModel, ids: list[str], *lines: str) -> Exhibit:
    pictures = [model.thumbnails[each] for each in ids if each in model.thumbnails]
    return Exhibit(ids, pictures, list(lines))
