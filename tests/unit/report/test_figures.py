import re
from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.text import Text

from frozencal.report import figures
from frozencal.report.plots import calibration, curves, dots, maps, style
from frozencal.report.studies import load_studies
from frozencal.storage.files import read_json
from tests.unit.report.awkward import AWKWARD, simulate


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """Every kind of figure, and the text that each put on its PNG, with where it went."""
    folder = tmp_path_factory.mktemp("figures")
    experiment = simulate(
        folder,
        classes="abc",
        methods=["ce", "bcalerr", "v1", AWKWARD],
        prompts=["few_shot", "lambda_sweep"],
        shifted=["blur-1", "blur-3", f"domain:{AWKWARD}"],
    )
    experiment["usage"] = [{"rule": "fit", "job": "", "seconds": 3, "peak_mb": 9, "device": "cpu"}]
    texts, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if isinstance(renderer, RendererAgg) and text.get_visible() and text.get_text():
            box = text.get_window_extent(renderer)
            texts.setdefault(text.get_figure(root=True), []).append((text.get_text(), box))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        figures.draw_figures(folder / "tables", folder / "figures", experiment)
    index = read_json(folder / "figures/index.json", "figures")["figures"]
    pictures = dict(zip((entry["name"] for entry in index), texts.items(), strict=True))
    return folder, load_studies(folder / "tables", experiment), pictures


def test_each_figure_with_data_is_written_twice_under_a_safe_name(drawn):
    folder, _, pictures = drawn
    written = {path.name for path in (folder / "figures").iterdir()}
    assert written == {"index.json", *(f"{n}.{kind}" for n in pictures for kind in ("png", "pdf"))}
    assert all(re.fullmatch(r"[a-z0-9_-]+", name) for name in pictures)
    assert [name.split("_b-50")[0] for name in pictures] == [
        *["probing_figure1", "prompting_few_shot", "prompting_lambda_sweep"],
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
    (drawing,) = dots.family_comparison([study])
    for axes, chosen_on in zip(drawing.figure.axes, ["test", "validation"], strict=True):
        best = study["best"].set_index(["chosen_on", "role"])["ece"][chosen_on]
        shown = [line.get_xdata()[0] for line in axes.lines]
        assert shown == pytest.approx(list(100 * best[["ts", "best_lp", "best_v"]]))
        assert axes.get_xscale() == "log"


def test_reliability_draws_each_bin_with_its_band(drawn):
    study = drawn[1][0]
    (drawing,) = calibration.reliability(study)
    axes, name = drawing.figure.axes[0], study.headliners()[0]
    bins = study["reliability"][study["reliability"]["candidate"] == name]
    assert axes.get_title().startswith(name)
    assert axes.lines[-1].get_xydata() == pytest.approx(
        100 * bins[["confidence", "accuracy"]].values
    )
    boxes = np.array([path.get_extents().extents for path in axes.collections[0].get_paths()])
    assert boxes == pytest.approx(100 * bins[["lower", "band_low", "upper", "band_high"]].values)


def test_a_map_boxes_its_lowest_cell_and_flags_edges(drawn):
    study = drawn[1][0]
    (drawing,) = maps.hyperparameter_maps(study)
    canvas = drawing.figure.axes[0]
    for mesh, box in zip(canvas.collections, canvas.patches, strict=True):
        lowest = np.unravel_index(mesh.get_array().argmin(), mesh.get_array().shape)
        assert box.get_xy() == pytest.approx(tuple(mesh.get_coordinates()[lowest]))
    flags = [text.get_text() for text in canvas.texts if "at edge" in text.get_text()]
    assert flags == [f"▲ at edge: {names}" for names in study["sweep"]["at_edge"] if names]
    assert 0 < len(flags) < len(canvas.patches)


def test_a_corruption_curve_starts_from_the_clean_test_set(drawn):
    study = drawn[1][0]
    rows = study["summary"].set_index(["candidate", "eval_set"]).loc[study.headliners()[0]]
    line = next(curves.shift(study)).figure.axes[1].lines[0]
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
    assert style.marks(["coop", "calshift"])["calshift"] == style.marks(["calshift"])["calshift"]
