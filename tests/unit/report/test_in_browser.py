"""The page as Chromium lays it out, on a desktop and on a phone."""

import pytest

from frozencal.report.figures import error_against_share, render
from tests.unit.report.browser import CHROMIUM, open_tab
from tests.unit.report.runs import AWKWARD, IN_ONE_WORKER

pytestmark = [IN_ONE_WORKER, pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")]

HEIGHT = 800
UNFOLD = 'document.querySelectorAll("details").forEach((each) => each.open = true)'
SORT = """(() => {
    const table = document.querySelector(".classes table"), box = table.parentElement;
    box.scrollTop = 500;
    const heading = [...table.querySelectorAll("th")].find((th) => th.textContent === "Accuracy");
    heading.querySelector("button").click();
    const entries = [...table.tBodies[0].rows].map((row) => row.cells[heading.cellIndex]);
    return [box.scrollTop, entries.map((entry) => parseFloat(entry.textContent))];
})()"""


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with open_tab(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


def show(tab, run, width, figures=()):
    path = run.folder / "report.html"
    path.write_text(run.page(figures))
    screen = {"width": width, "height": HEIGHT, "deviceScaleFactor": 1, "mobile": False}
    tab.call("Emulation.setDeviceMetricsOverride", **screen)
    tab.open(path)
    return path


def box(tab, selector):
    return tab.evaluate(f"document.querySelector('{selector}').getBoundingClientRect().toJSON()")


@pytest.mark.parametrize("name", ["one", "five", "missed", "shifted", "many_classes", "paper"])
def test_it_is_short_and_fits_a_phone(tab, name, request):
    show(tab, request.getfixturevalue(name), 390)
    assert tab.evaluate(r'document.querySelector("main").innerText.split(/\s+/).length') < 800
    assert box(tab, ".verdict, .tag, .lead")["bottom"] < HEIGHT
    assert box(tab, "nav a:last-child")["right"] < 390
    tab.evaluate(UNFOLD)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize("name", ["missed", "shifted", "five"])
def test_the_gravest_caution_is_on_the_first_screen(tab, name, request):
    show(tab, request.getfixturevalue(name), 1280)
    assert box(tab, ".cautions .bad")["bottom"] < HEIGHT


def test_it_opens_offline_without_errors_and_a_tap_enlarges_a_figure(tab, one):
    (model,) = one.contents.models
    tab.events.clear()
    path = show(tab, one, 390, [render(model.choice.study, error_against_share(model))])
    assert tab.evaluate('document.querySelector("h1").firstChild.textContent').strip() == AWKWARD
    assert box(tab, "img")["width"] < 390
    tab.evaluate('document.querySelector("img").click()')
    assert box(tab, "img")["width"] > 390
    assert not tab.seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
    requests = [event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")]
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def test_long_row_names_stay_in_sight_beside_the_key_column(tab, many_classes):
    show(tab, many_classes, 390)
    tab.evaluate(UNFOLD)
    name = box(tab, ".classes td")
    assert box(tab, ".classes td + td")["right"] < 390
    tab.evaluate('document.querySelector(".classes .scroll").scrollLeft = 1000')
    assert box(tab, ".classes td")["left"] == name["left"]


def test_sorting_orders_numbers_and_shows_the_top_row(tab, many_classes):
    show(tab, many_classes, 1280)
    tab.evaluate(UNFOLD)
    (top, up), (_, down) = tab.evaluate(SORT), tab.evaluate(SORT)
    assert top == 0
    assert up == sorted(up)
    assert down == up[::-1] != up


@pytest.mark.parametrize(("target", "content"), [("model-3", "p"), ("terms", "dd")])
def test_a_link_lands_on_unfolded_content(tab, five, target, content):
    show(tab, five, 390)
    visible = f'document.querySelector("#{target} {content}").checkVisibility()'
    assert not tab.evaluate(visible)
    tab.evaluate(f"""document.querySelector('a[href="#{target}"]').click()""")
    assert tab.evaluate(visible)
    assert box(tab, "nav")["bottom"] < box(tab, f"#{target} {content}")["top"] < HEIGHT
