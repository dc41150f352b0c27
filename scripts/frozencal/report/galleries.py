"""The images that deserve a look: confident mistakes, and what the data audit suspects."""

from dataclasses import dataclass

from frozencal.records.audit import GALLERY_SIZE, KINDS, Kind, Suspect
from frozencal.report.contents import RecommendedModel
from frozencal.sentences import counted, share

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
