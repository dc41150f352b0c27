"""Whatever points into the manual finds its page and its heading."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "config/README.md"]
PAGES += sorted((ROOT / "docs").glob("*.md"))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose(target), re.M)
    return anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(([\w/]+\.md)", prose(ROOT / "README.md")))
    assert {str(page.relative_to(ROOT)) for page in PAGES[1:]} <= linked


def test_the_pages_that_the_source_names_exist():
    named = {
        link
        for folder in ("scripts", "rules", "config", "profiles")
        for file in (ROOT / folder).rglob("*")
        if file.is_file() and file.suffix != ".pyc"
        for link in re.findall(r"docs/\w+\.md(?:#[\w-]+)?", file.read_text("latin-1"))
    }
    assert named
    assert [link for link in named if not resolves(link, ROOT / "README.md")] == []
