"""A recommended model in detail: its promise, domains, classes, rivals and doubtful images."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from frozencal.model.audit import GALLERY_SIZE, KINDS, Kind, Suspect
from frozencal.model.rules import Assessment, verdict
from frozencal.papers.shown import ShownTable
from frozencal.report.contents import Contents, RecommendedModel
from frozencal.report.decision import VERDICTS, is_missed, worst_first
from frozencal.report.wording import BARS, capitalised, listed, number, table
from frozencal.sentences import counted, out_of, share, target

# A recommended model on the test set: its promise, its classes and its shifted sets.

LARGEST_MATRIX = 20  # classes; beyond that, the commonest confusions are listed instead
MOST_CONFUSIONS = 25


@dataclass(frozen=True)
class ModelDetails:
    paragraphs: list[str]
    methods: dict[str, str]  # what each part of its title means
    domains: ShownTable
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
    sets = domain_table(model), _shifted_sets(model)
    return ModelDetails(_paragraphs(model), methods, *sets, tables, matrix, _reason(model))


def _paragraphs(model: RecommendedModel) -> list[str]:
    choice, test = model.choice, model.choice.assessments["test"]
    paragraphs, noun = [], model.noun
    if choice.threshold is not None:  # otherwise the promise is a caution at the top of the page
        paragraphs.append(str(choice.promise))
        if is_missed(test, choice.target_error):
            paragraphs[-1] += " The test set did not bear this out."
    if test.share_flagged is not None:
        flagged = out_of(test.share_flagged * test.images, test.images)
        paragraphs.append(
            "It flags an image that is far from all training images as unfamiliar, and abstains "
            f"on it. It flagged {flagged} test {noun}s."
        )
    if test.set_coverage is not None:
        paragraphs.append(
            f"Every {noun} gets a label set, the classes that it could be. On the test set these "
            f"hold the true class for {share(test.set_coverage)} of {noun}s, with "
            f"{test.set_size:.2f} classes on average."
        )
    return paragraphs


def _reason(model: RecommendedModel) -> str:
    """With the candidates that score lower, yet could not compete."""
    choice, rows = model.choice, model.study.on_test("summary")
    text = choice.reason
    shown = rows["choice_nll"].round(3)
    lower = rows[shown < shown[~rows["standing"].isin(BARS)].min()]
    for standing, barred in lower.sort_values("choice_nll").groupby("standing", sort=False):
        names = listed(
            f"{model.study.title(str(row.candidate))} ({row.choice_nll:.3f})"
            for row in barred.itertuples()
        )
        text += f" Lower still, but barred from the choice, as {BARS[str(standing)]}: {names}."
    if choice.heads_averaged > 1:
        text += f" The model is the average of {choice.heads_averaged} heads, one from each fold."
    return f"{text} The CSV files call it {choice.candidate}."


_OUTCOMES = {
    "recommended": "recommended",
    "competed": "higher NLL",
    "at_chance": "no better than chance",
    "no_model": "no model",
    "runner_up": "higher NLL",
    "lost_on_sample": "lost on a sample",
}


def backbone_table(model: RecommendedModel, contents: Contents) -> ShownTable:
    """Each backbone's best model for the dataset. Empty for a user's features or predictions."""
    studies = {each.entry.id: each for each in contents.studies}
    costs, built = contents.experiment.backbone_costs, contents.tables["backbones"]
    built = built[
        (built["dataset"] == model.choice.dataset) & (built["track"] == model.choice.track)
    ]
    rows = built.sort_values("choice_nll", kind="stable").to_dict("records")

    def entries(row: Mapping[str, Any]) -> dict[str, str]:
        study, cost = studies.get(row.get("study", "")), costs.get(row["backbone"])
        seconds = cost.seconds_an_image if cost else None
        return {
            "Backbone": ", ".join(filter(None, [row["backbone"], study.features if study else ""])),
            "Outcome": _OUTCOMES[row["outcome"]],
            "Answered": _share_if_known(row.get("val_share_answered")),
            "Accuracy": _share_if_known(row.get("val_accuracy")),
            "NLL": number(row.get("choice_nll")),
            "Time an image": f"{1000 * seconds:,.1f} ms" if seconds else "",
            "Size": f"{cost.megabytes:,.0f} MB" if cost else "",
            "Method": study.title(row["candidate"]) if study and row["candidate"] else "",
        }

    places = {costs[each].measured_on for each in built["backbone"] if each in costs}
    timed_on = "".join(f" Timed on: {each}." for each in sorted(filter(None, places)))
    return table(
        "backbones",
        "The backbones tried",
        f"Each one's best model on held-out data, where the lowest NLL wins; the test set has no "
        f"part in this. Answered is the share of {model.noun}s at the target of "
        f"{target(model.choice.target_error)}, and accuracy is of single images. A time includes "
        f"reading the image, beside whatever else ran.{timed_on} A blank was not measured. "
        "Source: tables/backbones.csv and experiment.json.",
        rows if len(rows) > 1 or model.choice.backbone in costs else [],
        entries,
    )


def domain_table(model: RecommendedModel) -> ShownTable:
    caption = (
        f"The test {model.noun}s of each domain, the worst first. The promise is for all of them "
        "together. Source: tables/domains.csv."
    )
    return _sets_table(model, "domains", "By domain", caption, "Domain", worst_first(model.choice))


def _shifted_sets(model: RecommendedModel) -> ShownTable:
    sets = model.choice.assessments
    names = sorted(sets, key=lambda name: (name != "test", sets[name].accuracy))
    caption = (
        "The same model and threshold, with nothing refitted. After the test set, the lowest "
        "accuracy comes first. Source: tables/decisions.csv."
    )
    shown = {name: sets[name] for name in names} if len(names) > 1 else {}
    return _sets_table(model, "shifted", "On shifted images", caption, "Set", shown)


def _sets_table(
    model: RecommendedModel,
    name: str,
    title: str,
    caption: str,
    heading: str,
    sets: Mapping[str, Assessment],
) -> ShownTable:
    def entries(name: str) -> dict[str, str]:
        each = sets[name]
        interval = map(_share_if_known, [each.error_low, each.error_high])
        return {
            heading: name,
            "Target": VERDICTS[verdict(each, model.choice.target_error)][1],
            f"{capitalised(model.noun)}s": f"{each.images:,}",
            "Accuracy": share(each.accuracy),
            "Answered": share(each.share_answered),
            "Wrong answers": out_of(each.wrong, each.answered) if each.answered else "",
            "Error": _share_if_known(each.error),
            "95% interval": " to ".join(filter(None, interval)),
            "Unfamiliar": _share_if_known(each.share_flagged),
            "Label sets right": _share_if_known(each.set_coverage),
            "Label set size": number(each.set_size, ".2f"),
        }

    return table(name, title, caption, sets, entries)


def _share_if_known(fraction: float | None) -> str:
    return "" if fraction is None or pd.isna(fraction) else share(fraction)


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
            "Count": row["count"],
        },
    )


# The images that deserve a look: confident mistakes, and what the data audit suspects.

# Each kind's title, and what to make of it.
_FINDINGS: dict[Kind, tuple[str, str]] = {
    "label_doubt": (
        "Labels that the model disagrees with",
        "A model that did not train on the image prefers another label. The label may be wrong, "
        "but often the image is only hard.",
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
    caption = f"The model's top class is wrong on {counted(len(mistakes), f'test {model.noun}')}."
    if len(worst) < len(mistakes):
        caption += f" These are the {len(worst)} that it was surest of."
    caption += f" tables/images.csv has every test {model.noun}."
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
    checked = counted(audit.images, "image")
    if (total := sum(model.sizes.values())) > audit.images:
        checked = f"the {out_of(audit.images, total)} images that it was built and tested on"
    return (
        f"Worth a look, among {checked}: {counted(doubts, 'label')} that the model disagrees with, "
        f"{counted(copies, 'possible near copy', 'possible near copies')} across splits and "
        f"{counted(unfamiliar, 'unfamiliar image')}."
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
