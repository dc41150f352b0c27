"""The one place where a finding becomes a sentence.

Each code has a template that its fields fill in, or a function of its fields. Besides Python's
format specs, a template has those of `_FORMATS`. Code that trains or encodes never imports this
module, so rewording reruns neither.
"""

import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from frozencal.errors import some
from frozencal.findings import Finding

Wording = str | Callable[..., str]


def sentence(finding: Finding) -> str:
    """A finding of any code may name the `methods` that it concerns."""
    if finding.code in CAUTIONS:
        return f"{headline(finding)} {detail(finding)}"
    fields = dict(finding.fields)
    methods = fields.pop("methods", None)
    text = _filled(WARNINGS[finding.code], fields)
    return f"{methods[0]}{_and_more(len(methods) - 1)}: {text}" if methods else text


def headline(caution: Finding) -> str:
    return _filled(CAUTIONS[caution.code][0], caution.fields)


def detail(caution: Finding) -> str:
    return _filled(CAUTIONS[caution.code][1], caution.fields)


# Numbers and lists as they stand in a sentence.


def share(fraction: float) -> str:
    """Write 0.976 as "97.6%". Only all is 100%, and only none is 0%."""
    if fraction in (0, 1):
        return f"{fraction:.0%}"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(rounded := f"{fraction:.1%}", rounded)


def target(fraction: float) -> str:
    """A share that the user chose, with no added digits."""
    return f"{100 * fraction:.4g}%"


def out_of(count: float, total: float) -> str:
    return f"{count:,.0f} of {total:,.0f}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def _and_more(count: int) -> str:
    return f" and {count} more" if count > 0 else ""


_FORMATS: dict[str, Callable[[Any], str]] = {
    "share": share,
    "target": target,
    "points": lambda fraction: f"{100 * fraction:.2f}",
    "all": ", ".join,
    "some": some,
}


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec in _FORMATS:
            return _FORMATS[format_spec](value)
        return format(value, format_spec)


def _filled(wording: Wording, fields: Mapping[str, Any]) -> str:
    return wording(**fields) if callable(wording) else _Formatter().vformat(wording, (), fields)


def _cases(kind: str, advice: str = "") -> Wording:
    """For a finding that `Problems` gathered: its `count` of cases, and the first `cases`."""

    def worded(count: int, cases: Sequence[str], **fields: Any) -> str:
        listed = some(cases, "; ", total=count)
        return f"{_filled(kind, fields)} ({count:,}): {listed}. {_filled(advice, fields)}".strip()

    return worded


# Reading a dataset.


def _excluded(patterns: Any, files: int) -> str:
    return f"`exclude` {patterns} left out {f'{files:,}' if files else 'no'} files."


_FOLDERS_AND_TABLES: dict[str, Wording] = {
    "images_outside_classes": _cases("Images left out, as they are in no class folder"),
    "not_images": _cases("Files left out, as they are not images"),
    "empty_folders": _cases("Folders left out, as they hold no image"),
    "tables_not_read": _cases("Tables that were not used, as they label none of the images"),
    "table_beside_folders": _cases(
        "Tables that agree with the folders, and add any splits and groups"
    ),
    "label_column_guessed": _cases("Column taken as the label, as the table has no other"),
    "excluded": _excluded,
    "repeated_rows": _cases("Repeated rows, used once"),
    "group_column_guessed": _cases("Column taken as the group, which no split divides"),
    "split_column_guessed": _cases("Column taken as the split"),
}

_LABELS: dict[str, Wording] = {
    "spellings_merged": _cases("Spellings taken as one {column}"),
    "rows_without_class": _cases("Rows left out, as they have no label or none of `classes`"),
    "classes_not_in_train": _cases(
        "Classes with no train example; they keep their label, but cannot be learned"
    ),
    "classes_not_in_val": _cases("Classes with no example in the val split"),
    "classes_not_in_test": _cases("Classes with no test example; they are not scored"),
    "tiny_classes": _cases(
        "Classes with fewer than {least} examples, whose scores are mostly noise"
    ),
    "imbalance": (
        'Class "{largest}" has {most:,} examples and class "{smallest}" has {fewest:,}. '
        "Read balanced accuracy, not accuracy."
    ),
}

_IMAGES: dict[str, Wording] = {
    "unreadable_skipped": _cases("Missing or unreadable images, skipped"),
    "image_left_out": "{path} is left out: {cause}.",
    "masks_left_out": _cases(
        "Files left out, as they look like masks of other images", "`masks: keep` uses them."
    ),
    "blank_on_white": _cases("Transparent images that are blank on white, shown on black"),
    "pictures_seen_whole": (
        "Many pictures are too long for a square crop, so all are seen whole. "
        "A backbone's `resize: crop` crops them."
    ),
    "nearly_black": _cases("Nearly black images"),
    "intensity_range_measured": (
        "{images:,} images have more than 8 bits. They are shown with {low:g} as black and "
        "{high:g} as white. Set `intensity_range` to choose other values."
    ),
    "few_grey_levels": _cases(
        "Images left with fewer than {levels} grey levels; set `intensity_range`"
    ),
    "tiff_pages_unused": _cases("TIFFs of several pages; only the first is used"),
    "tiff_bands_unused": _cases("TIFFs with bands besides RGB, which are not used"),
    "tiff_bands_guessed": _cases(
        "TIFFs whose three bands were taken as RGB; set `bands` if they are not"
    ),
}

_ARRAYS: dict[str, Wording] = {
    "arrays_unused": _cases("Arrays that were not used"),
    "not_finite_skipped": _cases("Rows of {values} that are not finite, skipped"),
    "head_unused": "head_weight was not used: it does not fit normalised features.",
    "read_as_probabilities": (
        "The file does not say whether it holds logits or probabilities, and was read as "
        "probabilities. Set `outputs` to say which."
    ),
    "column_order_guessed": (
        "The file does not name its columns. They were taken in sorted order as {classes:some}, "
        "and no other order fits the labels far better. `classes` sets another."
    ),
    "training_predictions_unused": "The {rows:,} predictions on training rows were not used.",
}


def _few_shots(shots: int, is_training: bool, counts: Mapping[str, int]) -> str:
    lead = f"Classes with under {shots} validation images give all they have"
    if is_training:
        lead = f'Some classes train on fewer images than "{shots}-shot" suggests'
    named = [f"{name} ({count})" for name, count in counts.items()]
    return f"{lead}: {', '.join(named[:10])}{_and_more(len(named) - 10)}."


_SPLITS: dict[str, Wording] = {
    "splits_from_paths": (
        "No splits are given, so they were taken from the words in the paths. "
        "Set `resplit: true` to have them made anew."
    ),
    "splits_from_numbers": "The splits {numbers:all} were read as train, val and test.",
    "val_joins_folds": (
        "The val split is too small to show the target error, so probes are cross-validated on "
        "train and val together. `probing.validation: split` keeps it apart."
    ),
    "added_rows_left_out": _cases("Added rows that are left out, since a relative is tested on"),
    "learnt_rows_not_scored": _cases(
        "Examples of {scored} that count in no score, since the model learns from a relative"
    ),
    "relatives_grouped": _cases(
        "Sets of related examples, such as copies or frames, each kept together and counted as one",
        "If they are independent, set `find_relatives: false`.",
    ),
    "relatives_moved_to_train": _cases("Moved from val to train, where they have a relative"),
    "relatives_not_scored": _cases(
        "Test examples that count in no score, since they have a relative outside test"
    ),
    "groups_in_two_splits": _cases("Groups in two splits"),
    "copies_in_one_split": _cases("Copies of one image, kept together in one split"),
    "copies_in_two_splits": _cases("The same image in two splits, kept"),
    "copies_with_two_labels": _cases("The same image under two labels, kept"),
    "copies_dropped": _cases("Dropped as copies of another image"),
    "too_few_groups": _cases("Too few groups to cross-validate; lower `probing.folds`"),
    "few_shots": _few_shots,
}

_CATALOGUE: dict[str, Wording] = {
    "class_count_differs": "{dataset} has {published} classes, and this copy has {found}.",
    "second_source": "{dataset} came as class folders, so its splits may hold other images.",
    "coop_split_missing": (
        "CoOp's {file} was not found, so {dataset} was split anew by CoOp's rule ({splits:all}). "
        "The images differ from the published split's, so scores are only roughly comparable "
        "with published ones."
    ),
}


# Training.


def _no_eligible_configuration(method: str, configurations: int, guard: str, least: float) -> str:
    asked = {
        "none": "finite scores",
        "twice_chance": f"a validation accuracy of {least:.1%} (twice chance)",
        "balanced_accuracy": (
            f"both a balanced validation accuracy of {least:.1%} (clearly above chance) and an "
            "NLL clearly below that of the class shares"
        ),
    }
    return (
        f"{method} has no result: each of its {configurations} configurations diverged or "
        f"lacked {asked[guard]}."
    )


def _ece_kept_inaccurate(probes: Sequence[Mapping[str, Any]]) -> str:
    named = (_filled("{name} ({accuracy:.1%} for {peak_accuracy:.1%})", each) for each in probes)
    return (
        f"Selection by ECE kept far less accurate probes than it passed over: {', '.join(named)}. "
        "That is the paper's rule; probing.guard: balanced_accuracy prevents it."
    )


_TRAINING: dict[str, Wording] = {
    "running_on_cpu": "Running on the CPU. {cause}",
    "kernel_replaced": "In PyTorch {version}, {kernel} {problem}. Slower code is used instead.",
    "logistic_not_converged": (
        "Logistic regression did not converge at inverse_penalty {inverse_penalty:g}. "
        "Its last step is used."
    ),
    "no_eligible_configuration": _no_eligible_configuration,
    "guard_dropped_lowest_nll": (
        "The guard dropped the configuration with the lowest NLL of {probes:all}, whose answers "
        "were near chance. With a rare class and a weak signal, its probabilities may still be "
        "the better ones."
    ),
    "ece_kept_inaccurate": _ece_kept_inaccurate,
    "still_improving": (
        "Still improving at the last epoch and the highest learning rate: {probes:all}. "
        "Their scores partly show how fast they train. Raise probing.epochs or "
        "probing.learning_rates; if the features are raw, set probing.conditioning to whiten."
    ),
    "retraining_diverged": (
        "{method} {variant}, seed {seed} diverged when it was retrained, and is left out."
    ),
    "retraining_differs": (
        "{method} {variant}, seed {seed}: validation ECE was {swept:.2%} in the sweep and is "
        "{retrained:.2%} after retraining. This configuration is sensitive to rounding, or ran "
        "on another device."
    ),
    "prompt_diverged": "{method} with {shots} shots and seed {seed} has no result: {cause}.",
    "blend_without_names": "The blend does without the class names. {cause}",
}


# Calibrating, scoring and choosing.


def _untrained_classes(eval_set: str, classes: Sequence[str]) -> str:
    return (
        f"{eval_set} has classes that were not trained on, so their images are left out: "
        f"{', '.join(classes[:10])}."
    )


def _set_lacks_classes(eval_set: str, classes: Sequence[str]) -> str:
    name = "validation" if eval_set == "val" else eval_set
    shown = ", ".join(classes[:5]) + (", ..." if classes[5:] else "")
    return f"The {name} set has no example of {shown}; balanced accuracy covers the rest."


def _classes_in_one_fold(classes: Sequence[str]) -> str:
    shown = ", ".join(f'"{name}"' for name in classes[:5]) + (" and others" if classes[5:] else "")
    return (
        f"Cross-validation cannot judge the class {shown}, whose held-out images lie in one fold: "
        "a single image or group. They count as errors for the threshold. Add examples."
    )


_ANALYSIS: dict[str, Wording] = {
    "no_validation_error": (
        "Validation has no error, so no temperature minimises its NLL; the one used allows "
        "for one error in a set of this size."
    ),
    "temperature_at_upper_bound": (
        "The temperature stopped at its upper bound of {bound:g}: the logits are no better "
        "than chance on validation, or are extremely large."
    ),
    "temperature_at_lower_bound": (
        "The temperature stopped at its lower bound of {bound:g}: the logits barely differ."
    ),
    "calibrator_left_out": (
        "{calibrator} is left out above {most_classes} classes: it has too many weights."
    ),
    "untrained_classes": _untrained_classes,
    "set_lacks_classes": _set_lacks_classes,
    "classes_in_one_fold": _classes_in_one_fold,
    "behind_converged": (
        "In validation NLL, every converged head is clearly ahead of {behind:all}. Those probes "
        "have probably not converged, so comparing them partly compares how fast each trains. "
        "More epochs would help them, and so would whitening if the features are raw."
    ),
    "no_runs": "No run is left to score.",
    "no_model": "No model is recommended for {dataset}: none beats chance on validation.",
    "calibrated_without_classes": lambda classes: (
        f"The labels hold no example of {some(classes)}, so only a temperature was fitted. "
        "The promise does not cover such images."
    ),
    "no_middle_features": (
        "Without the middle features the model cannot tell which images look changed, so it holds "
        "all to its stricter threshold. Give all the columns that model.encode returns."
    ),
    "uninformative": (
        "The recommended model has a validation NLL hardly or no better than the class frequencies "
        "alone, so do not rely on its probabilities. Add data, or try other features."
    ),
    "relatives_count_as_one": (
        "{rows:,} rows are related, as copies or frames are, and count as {groups:,} in all. If "
        "they are independent, pass find_relatives=False or --no-find-relatives."
    ),
    "seen_rows_not_counted": (
        "{seen:,} of these {rows:,} images were left out, since the model was fitted on them or "
        "on their relatives."
    ),
    "rows_reused": (
        "The model was already fitted on at least {reused:,} of these {rows:,} images, so it does "
        "better on them than on new ones. Use images that it has not seen."
    ),
}

WARNINGS: dict[str, Wording] = {
    "text": "{text}",  # a warning that came as words, such as a plugin's
    **_FOLDERS_AND_TABLES,
    **_LABELS,
    **_IMAGES,
    **_ARRAYS,
    **_SPLITS,
    **_CATALOGUE,
    **_TRAINING,
    **_ANALYSIS,
    "lost_on_sample": (
        "{backbone} lost the race and was not trained: on a sample of {images:,} held-out images "
        "its NLL was {nll:.3f}, against {leader_nll:.3f} for {leader}. To compare them in full, "
        "set race=false."
    ),
    "runner_up": (
        "No sample showed {backbone} clearly behind, so it was trained too. It makes no model: its "
        "best held-out NLL is {nll:.3f}, against {leader_nll:.3f} for {leader}."
    ),
}


# Cautions about a recommended model. Each has a headline and a detail.


def _labelled_images(images: int, groups: int, noun: str) -> str:
    return f"{images:,} labelled {noun}s" + (f" in {groups:,} groups" if groups < images else "")


def _why_it_abstains(
    target_error: float,
    assurance: float | None,
    images: int,
    groups: int,
    shortfall: Mapping[str, Any] | None,
    noun: str = "image",
    **_: Any,
) -> str:
    aim = target(target_error)
    if assurance is None or shortfall is None:
        return f"no threshold kept the error within {aim}."
    supported = "They support no target under 50%."
    if shortfall["supported_error"] is not None:
        supported = (
            f"They support a target_error of {shortfall['supported_error']:g}, at which it would "
            f"answer {shortfall['supported_share']:.0%} of {noun}s."
        )
    needed = (
        "it errs too often: it needs more training images or another backbone, not only more "
        "images to test it on."
    )
    if shortfall["more_images"] is not None:
        needed = (
            f"it would take about {shortfall['more_images']:,} more held-out labelled {noun}s, "
            "if the model does as well on them."
        )
    return (
        f"{_labelled_images(images, groups, noun)} cannot show with {target(assurance)} assurance "
        f"that at most {aim} of its answers are wrong. {supported} For {aim} {needed}"
    )


def _check_on_more(has_command: bool, **_: Any) -> str:
    how = ", with frozencal evaluate," if has_command else ""
    return f"Check the model on more labelled images{how} before you rely on it."


def _error_not_ruled_out(error_high: float, has_command: bool, **_: Any) -> str:
    return f"It cannot rule out an error of {share(error_high)}. {_check_on_more(has_command)}"


def _answers_under_shift(answered: int, images: int, noun: str, other_sets: int, **_: Any) -> str:
    others = f" It also falls on {counted(other_sets, 'other set')}." if other_sets else ""
    return f"There it answers {out_of(answered, images)} {noun}s.{others}"


def _missed_under_shift(
    target_error: float, missed: int, probably: int, sets: int, **_: Any
) -> str:
    where = f"{missed or probably} of {counted(sets, 'shifted set')}"
    where += f", and probably on {probably} more" if missed and probably else ""
    return f"The {target(target_error)} target is {'' if missed else 'probably '}missed on {where}."


def _near_copies(copies: int, **_: Any) -> str:
    return f"{counted(copies, 'test image')} may have a near copy in another split."


def _without_copies(
    accuracy: float,
    with_copies: float,
    noun: str,
    wrong: int,
    answered: int,
    is_over: bool,
    **_: Any,
) -> str:
    before, after = share(with_copies), share(accuracy)
    text = "Without them, accuracy " + ("" if noun == "image" else "on single images ")
    text += f"stays at {after}" if before == after else f"goes from {before} to {after}"
    if answered:
        text += f", and {out_of(wrong, answered)} answers are wrong"
    return f"{text}, which is over the target." if is_over else f"{text}."


CAUTIONS: dict[str, tuple[Wording, Wording]] = {
    "target_missed": (
        "{wrong:,} of {answered:,} answers are wrong ({error:share}), which is over the target "
        "of {target_error:target}.",
        _check_on_more,
    ),
    "target_unconfirmed": (
        "The test set is too small to confirm the target.",
        _error_not_ruled_out,
    ),
    "always_abstains": ("The model abstains on every {noun}:", _why_it_abstains),
    "all_referred": (
        "The model abstains on every image:",
        lambda classes, **_: (
            f"so as not to miss {some(classes)}, it refers too many to test the target on the "
            "rest. Add images of these classes, or ask for a lower `catch` or none."
        ),
    ),
    "catch_lacks_images": (
        'It refers every {noun} that it does not label "{name}".',
        "To promise that it catches {share:target} takes {needed:,} independent labelled {noun}s "
        "of that class, and it had {images:,}.",
    ),
    "few_answers": (
        "It answers only {answered:,} of {images:,} test {noun}s.",
        "A higher analysis.target_error, or more labelled images, would let it answer more.",
    ),
    "labels_in_doubt": (
        "It answers {answered:,} of {images:,} test {noun}s, and disagrees with {doubted:share} "
        "of all labels.",
        "If those are wrong, more images will not help it to meet the target. Check the ones in "
        "tables/audit.csv first.",
    ),
    "target_missed_in_domain": (
        "In the domain {domain}, {wrong:,} of {answered:,} answers are wrong ({error:share}).",
        "The promise is for all domains together. Label more images of this one, or recalibrate "
        "on it, before you serve it.",
    ),
    "accuracy_falls_under_shift": (
        "Accuracy falls from {test_accuracy:share} to {accuracy:share} on the shifted set "
        "{eval_set}.",
        _answers_under_shift,
    ),
    "target_missed_under_shift": (
        _missed_under_shift,
        "On {eval_set}, {wrong:,} of {answered:,} answers are wrong ({error:share}). "
        "Recalibrate on such images before you serve them.",
    ),
    "worse_calibrated": (
        "It is worse calibrated than the baseline on the test set.",
        "Its confidence is off by {ece:points} points on average, against {baseline_ece:points} "
        "for {baseline}.",
    ),
    "near_copies": (_near_copies, _without_copies),
    "only_near_copies": (
        "Every test image may have a near copy in another split.",
        "If so, the test scores say nothing about new images.",
    ),
    "rare_classes": (
        "Rare classes fare worse.",
        "With every class counted equally, accuracy is {balanced_accuracy:share}.",
    ),
}
