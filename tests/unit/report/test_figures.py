import re
from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.text import Text

from frozencal.analysis.studies import JobUsage
from frozencal.report import figures, plots, study_plots, style
from frozencal.report.style import read_figures
from frozencal.workflow.publishing import DrawFigures
from tests.unit.report.runs import AWKWARD, IN_ONE_WORKER, probes, prompts, publish, words

pytestmark = IN_ONE_WORKER


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """Every kind of figure, and the text that each put on its PNG, with where it went."""
    folder = tmp_path_factory.mktemp("figures")
    methods = ["ce", "label_smoothing", "v1", AWKWARD]
    shifted = ["blur-1", "blur-3", f"domain:{AWKWARD}"]
    run = publish(
        folder,
        [
            probes(folder, AWKWARD, "$r_$18", methods=methods, shifted=shifted, rows=120),
            *(prompts(folder, protocol) for protocol in ("few_shot", "lambda_sweep")),
        ],
        usage=[JobUsage(rule="fit", job="", seconds=3, peak_mb=9, device="cpu")],
        paper=["probing", "calshift"],
    )
    texts, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if isinstance(renderer, RendererAgg) and text.get_visible() and text.get_text():
            box = text.get_window_extent(renderer)
            texts.setdefault(text.get_figure(root=True), []).append((text.get_text(), box))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        DrawFigures(experiment=folder / "experiment.json", tables=folder / "tables").run(
            folder / "figures"
        )
    names = [each.entry.name for each in read_figures(folder / "figures")]
    return run, run.contents.studies, dict(zip(names, texts.items(), strict=True))


def test_each_figure_with_data_is_written_twice_under_a_safe_name(drawn):
    run, _, pictures = drawn
    written = {path.name for path in (run.folder / "figures").iterdir()}
    assert written == {"index.json", *(f"{n}.{kind}" for n in pictures for kind in ("png", "pdf"))}
    assert all(re.fullmatch(r"[a-z0-9_-]+", name) for name in pictures)
    assert [name.split("_b-50")[0] for name in pictures] == [
        *["answers", "answers", "probing_figure1", "prompting_few_shot", "prompting_lambda_sweep"],
        *["reliability_all", "accuracy_ece", "corruptions", "domains", "hyperparameters", "budget"],
        *["reliability_all", "accuracy_ece", "shots"],
        *["reliability_all", "accuracy_ece", "lambdas"],
        "usage",
    ]


def test_no_text_overlaps_or_leaves_its_figure(drawn):
    for name, (figure, texts) in drawn[2].items():
        for text, box in texts:
            assert all(figure.bbox.padded(1).contains(*xy) for xy in box.corners()), (name, text)
        for (first, one), (second, other) in combinations(texts, 2):
            assert not one.padded(-1).overlaps(other), (name, first, second)


def test_names_stay_text_and_miniatures_are_labelled(drawn):
    for name, (_, texts) in drawn[2].items():
        words = "\n".join(text for text, _ in texts)
        assert (AWKWARD in words) == (name != "usage"), name
        assert ("miniature" in words) == ("tiny" in name or name.startswith("prompting")), name


def test_figure_1_draws_the_best_table_on_a_log_scale(drawn):
    study = drawn[1][0]
    (drawing,) = plots.family_comparison([study])
    for axes, chosen_on in zip(drawing.figure.axes, ["test", "validation"], strict=True):
        best = study["best"].set_index(["chosen_on", "role"])["ece"][chosen_on]
        shown = [line.get_xdata()[0] for line in axes.lines]
        assert shown == pytest.approx(list(100 * best[["ts", "best_lp", "best_v"]]))
        assert axes.get_xscale() == "log"


def test_reliability_draws_each_bin_with_its_band(drawn):
    study = drawn[1][0]
    (drawing,) = study_plots.reliability(study)
    axes, name = drawing.figure.axes[0], study.headliners[0]
    bins = study["reliability"][study["reliability"]["candidate"] == name]
    assert axes.get_title().split() == study.title(name).split()
    assert axes.lines[-1].get_xydata() == pytest.approx(
        100 * bins[["confidence", "accuracy"]].values
    )
    boxes = np.array([path.get_extents().extents for path in axes.collections[0].get_paths()])
    assert boxes == pytest.approx(100 * bins[["lower", "band_low", "upper", "band_high"]].values)


def test_a_map_boxes_its_lowest_score_and_flags_edges(drawn):
    study = drawn[1][0]
    (drawing,) = study_plots.hyperparameter_maps(study)
    canvas = drawing.figure.axes[0]
    for mesh, box in zip(canvas.collections, canvas.patches, strict=True):
        lowest = np.unravel_index(mesh.get_array().argmin(), mesh.get_array().shape)
        assert box.get_xy() == pytest.approx(tuple(mesh.get_coordinates()[lowest]))
    flags = [text.get_text() for text in canvas.texts if "at edge" in text.get_text()]
    assert flags == [f"▲ at edge: {names}" for names in study["sweep"]["at_edge"] if names]
    assert 0 < len(flags) < len(canvas.patches)


def test_a_corruption_curve_starts_from_the_clean_test_set(drawn):
    study = drawn[1][0]
    rows = study["summary"].set_index(["candidate", "eval_set"]).loc[study.headliners[0]]
    line = next(plots.shift(study)).figure.axes[1].lines[0]
    assert list(line.get_xdata()) == [0, 1, 3]
    assert line.get_ydata() == pytest.approx(list(100 * rows["ece"][["test", "blur-1", "blur-3"]]))


def test_ids_that_read_alike_get_different_file_names():
    ids = ["a/b-c", "a-b/c", "A/b-c", "猫/b", "犬/b", "../" + "x" * 300]
    names = {figures._slug(each) for each in ids}
    assert len(names) == len(ids)
    assert all(re.fullmatch(r"[a-z0-9_-]{6,100}", name) for name in names)


@pytest.mark.parametrize("names", [["ce", "mine", "v4"], ["coop", "bcalerr"], list(range(30))])
def test_marks_are_distinct(names):
    assert len({tuple(mark.values()) for mark in style.marks(names).values()}) == len(names)


def test_a_method_keeps_its_mark_among_other_rivals():
    order = ["a", "b", "c"]
    assert style.marks(["a", "c"], order)["c"] == style.marks(["c"], order)["c"]


def test_the_curve_marks_the_threshold_where_the_decision_says(drawn):
    run = drawn[0]
    model, test = run.contents.models[0], run.csv("decisions").iloc[0]
    goal, curve, dot = figures.error_against_share(model).figure.axes[0].lines[:3]
    assert goal.get_ydata()[0] == pytest.approx(100 * test["target_error"])
    point = 100 * test["share_answered"], 100 * test["error"]
    assert tuple(dot.get_xydata()[0]) == pytest.approx(point)
    assert np.abs(curve.get_xydata() - point).sum(axis=1).min() < 1e-6


def test_a_figure_is_the_same_bytes_on_another_day(drawn, monkeypatch):
    def rendered(day):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", day)  # the date that Matplotlib would write
        return figures.render("", figures.error_against_share(drawn[0].contents.models[0]))

    assert rendered("0") == rendered("86400")


def test_the_page_shows_every_figure_and_fills_every_calshift_table_that_ran(drawn):
    run = drawn[0]
    page = run.page(read_figures(run.folder / "figures"))
    assert sorted(re.findall(r"figures/([\w-]+)\.pdf", words(page))) == sorted(drawn[2])
    assert re.findall(r"CalShift Table (\d)", page) == list("124567")
    assert not re.search(r"\b(nan|None|NaN)\b", words(page))
