import html
import re

import pytest

from frozencal.report.figures import draw_figures
from frozencal.report.page import write_report
from frozencal.storage.files import read_json, write_json
from frozencal.storage.spreadsheets import read_csv
from tests.simulated import make_study
from tests.unit.report.awkward import AWKWARD, simulate
from tests.unit.report.browser import CHROMIUM, open_tab

SORT = """(() => {
    const table = document.querySelector("#study-1 table");
    const heading = [...table.querySelectorAll("th")].find((th) => th.textContent === "%s");
    heading.querySelector("button").click();
    return [...table.tBodies[0].rows].map((row) => row.cells[heading.cellIndex].textContent);
})()"""


def report(folder, experiment, name="first", *, figures=True):
    if figures:
        draw_figures(folder / "tables", folder / name, experiment)
    else:
        write_json(folder / name / "index.json", "figures", {"figures": []})
    write_report(folder / "tables", folder / name, folder / name / "report.html", experiment)
    return folder / name / "report.html"


def words(path):
    body = path.read_text().split("<main>")[1].split("</main>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    """Two classes, one seed, probing only, and markup in every piece of a user's text."""
    folder = tmp_path_factory.mktemp("page")
    experiment = simulate(folder, classes=[AWKWARD, "007"], methods=["ce", AWKWARD], seeds=[1])
    dataset = {"classes": 2, "sizes": {"test": 120}, "made_splits": ["val"], "checksum": "c0ffee"}
    missing = {"track": "probing", "dataset": "imagenet", "backbone": "b", "protocol": ""}
    experiment |= {
        "name": AWKWARD,
        "note": "</p><script>alert(1)</script>",
        "not_run": [missing | {"reason": f"get {AWKWARD} by hand"}],
        "datasets": {AWKWARD: dataset | {"warnings": [f"{AWKWARD} has duplicates"]}},
    }
    return folder, experiment, report(folder, experiment)


def test_the_page_says_what_the_tables_and_the_experiment_say(probed):
    folder, experiment, page = probed
    path = folder / "tables/recommendations.json"
    (advice,) = read_json(path, "recommendations")["recommendations"]
    test = advice["test"]
    for expected in (
        advice["reason"],
        f"a test accuracy of {test['accuracy']:.2%} and an ECE of {test['ece']:.2%}",
        f"answers {test['coverage']:.1%} of examples, and {test['answered_error']:.1%} of those",
        experiment["note"],
        f"get {AWKWARD} by hand",
        f"{AWKWARD} has duplicates",
        "c0ffee",
    ):
        assert expected in words(page)
    assert not re.search(r"\b(nan|None|NaN)\b", words(page))


def test_the_confusion_matrix_has_true_classes_as_rows(probed):
    folder, _, page = probed
    counts = read_csv(folder / "tables/confusion.csv").set_index(["true", "predicted"])["count"]
    cells = [
        counts.get((true, said), "·") for true in (AWKWARD, "007") for said in (AWKWARD, "007")
    ]
    assert cells[1] != cells[2]
    assert f"{AWKWARD} {cells[0]} {cells[1]} 007 {cells[2]} {cells[3]}" in words(page)


def test_users_text_never_becomes_markup(probed):
    source = probed[2].read_text()
    assert "<b>" not in source
    assert source.count("<script>") == 1


def test_figures_and_page_are_the_same_bytes_on_another_day(probed, monkeypatch):
    folder, experiment, page = probed
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")  # the date that Matplotlib would write
    first, second = (
        {path.name: path.read_bytes() for path in each.parent.iterdir()}
        for each in (page, report(folder, experiment, "second"))
    )
    assert first == second


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
def test_chromium_opens_it_offline_without_errors_and_sorts(probed, tmp_path):
    page = probed[2]
    with open_tab(tmp_path) as tab:
        tab.open(page)
        widths = tab.evaluate("[...document.images].map((image) => image.naturalWidth)")
        up, down = ([float(cell) for cell in tab.evaluate(SORT % "ECE %")] for _ in range(2))
        assert tab.evaluate('document.querySelector("h1").textContent') == AWKWARD
        assert not tab.seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
        requests = [event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")]
    assert [url for url in requests if not url.startswith("data:")] == [page.as_uri()]
    assert widths
    assert all(widths)
    assert up == sorted(up)
    assert down == up[::-1] != up


def test_prompting_alone_is_labelled_miniature_in_every_heading(tmp_path):
    experiment = simulate(tmp_path, classes="abc", prompts=["few_shot"])
    page = report(tmp_path, experiment, figures=False)
    assert "Prompts (miniature):" in words(page)
    assert "Probes" not in words(page)
    assert f"Recommended for prompts on {AWKWARD} / tiny (miniature)" in words(page)
    studies = page.read_text().split('id="studies"')[1].split("</section>")[0]
    headings = re.findall("<summary>(.*?)</summary>", studies)
    assert len(headings) > 2
    assert all("miniature" in heading for heading in headings)


def test_one_method_on_a_thousand_classes_makes_a_small_page(tmp_path):
    classes = [f"class {number}" for number in range(1000)]
    experiment = simulate(tmp_path, classes=classes, methods=["v1"], seeds=[1], rows=1000)
    page = report(tmp_path, experiment)
    assert "none is called better" in words(page)
    assert "Commonest confusions" in words(page)
    assert "the first 200 of 1,000 rows" in words(page)
    assert page.stat().st_size < 500_000


def test_studies_whose_runs_all_failed_draw_nothing(tmp_path):
    experiment = simulate(tmp_path, classes="ab")
    experiment["studies"] = [make_study(tmp_path, "a", "b", each) for each in ("", "few_shot")]
    page = report(tmp_path, experiment)
    assert words(page).count("No run gave a usable model") == 2
    assert "<img" not in page.read_text()


def test_nothing_run_says_so_and_why(tmp_path):
    experiment = simulate(tmp_path, classes="ab")
    missing = {"track": "prompting", "dataset": "vlcs", "backbone": "b", "protocol": "few_shot"}
    page = report(tmp_path, experiment | {"not_run": [missing | {"reason": "its host is gone"}]})
    assert "Nothing was run" in words(page)
    assert "its host is gone" in words(page)
    assert "<img" not in page.read_text()
