"""Every relative link in the manual leads to a file, and to a heading in it."""

import re
from urllib.parse import urlsplit

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
LINK = re.compile(r'(?:\]\(|src="|^\[[^\]]+\]: )([^\s)"]+)', re.MULTILINE)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link in LINK.findall(prose(page)):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / url.path if url.path else page
        if not target.exists() or (url.fragment and url.fragment not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `ab` gate\n[a](#the-ab-gate) [b](page.md#gone) [c](gone.md)\n[d]: lost.md\n")
    assert broken_links(page) == ["page.md#gone", "gone.md", "lost.md"]


def test_the_readme_leads_to_every_page():
    linked = {ROOT / urlsplit(link).path for link in LINK.findall(prose(ROOT / "README.md"))}
    assert set(PAGES) - linked == {ROOT / "README.md"}
