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

# For each link: where its target lands, and how far from the link Back leaves the page.
FOLLOW_LINKS = """(async () => {
    const moved = () => new Promise((done) =>
        addEventListener("hashchange", () => setTimeout(done, 20), { once: true }));
    const found = [], bar = document.querySelector("nav").getBoundingClientRect().bottom;
    for (const link of document.querySelectorAll("a")) {
        for (let node = link; node; node = node.parentElement) node.open = true;
        link.closest("nav") ? scrollTo(0, 30) : link.scrollIntoView({ block: "center" });
        const before = scrollY, there = moved();
        link.click();
        await there;
        const target = document.querySelector(link.hash), back = moved();
        const top = target.getBoundingClientRect().top - bar;
        const shown = target.checkVisibility() && target.open !== false;
        history.back();
        await back;
        const text = link.textContent, at = target.textContent;
        found.push({ text, at, top, shown, off: scrollY - before });
    }
    return found;
})()"""
# For each verdict in a table: how far it reaches beyond what can be seen without scrolling.
VERDICTS = """[...document.querySelectorAll("th")]
    .filter((th) => ["Target", "Verdict", "Winner", "Outcome", "Choice"].includes(th.textContent))
    .flatMap((th) => [...th.closest("table").tBodies[0].rows].map((row) => {
        const edge = th.closest(".scroll").getBoundingClientRect().right;
        return [th.textContent, row.cells[th.cellIndex].getBoundingClientRect().right - edge];
    }))"""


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


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("name", ["one", "five"])
def test_every_link_lands_on_its_target_and_back_returns(tab, name, width, request):
    show(tab, request.getfixturevalue(name), width)
    links = tab.evaluate(FOLLOW_LINKS)
    for link in links:
        assert link["shown"], link["text"]
        assert 0 <= link["top"] < 80, link["text"]
        assert abs(link["off"]) <= 1, link["text"]
    assert [link["at"] for link in links if link["text"] == "noise floor"] == ["Noise floor"]


@pytest.mark.parametrize("width", [1280, 390])
def test_each_verdict_is_read_without_scrolling_sideways(tab, width, five, shifted, domains, paper):
    seen = set()
    for run in (five, shifted, domains, paper):
        show(tab, run, width)
        tab.evaluate(UNFOLD)
        verdicts = tab.evaluate(VERDICTS)
        assert [each for each in verdicts if each[1] > 0.5] == []
        seen |= {heading for heading, _ in verdicts}
        cut = '[...document.querySelectorAll(".shifted .scroll, .domains .scroll")]'
        assert not tab.evaluate(f"{cut}.some((each) => each.scrollWidth > each.clientWidth)")
    assert len(seen) == 5


def test_a_file_name_breaks_only_after_a_separator(tab, one):
    images = one.contents.tables["images"].assign(id="art_painting/elephant/pic_0123456.jpg")
    (one.folder / "names.html").write_text(
        one.page(tables={**one.contents.tables, "images": images})
    )
    show(tab, one, 390)
    tab.open(one.folder / "names.html")
    tab.evaluate(UNFOLD + '; document.querySelector(".gallery li").style.width = "8.5rem"')
    lines_of_parts = """[...document.querySelector(".gallery code").childNodes]
        .filter((node) => node.nodeType === Node.TEXT_NODE).map((node) => {
            const range = new Range();
            range.selectNode(node);
            return [...range.getClientRects()].map((each) => each.top);
        })"""
    parts = tab.evaluate(lines_of_parts)
    assert [len(lines) for lines in parts] == [1] * 5
    assert parts[0] < parts[-1]
