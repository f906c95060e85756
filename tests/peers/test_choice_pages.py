"""A sweep's page and the scorecard in Chromium."""

from pathlib import Path

import pytest

from tests.peers.test_browser import MARKUP, assert_sound, page  # noqa: F401
from tests.profiler.sweep.test_choice import acting, judged
from tests.support import ROOT, vlaprof
from vlaprof.profiler.sweep.page import render_page

pytestmark = pytest.mark.peers
ARE_ALL_IN_VIEW = "cells => cells.length > 0 && cells.every(cell => cell.getBoundingClientRect().right <= innerWidth)"


def test_a_sweeps_figures_are_in_view_and_a_rejected_cell_opens_on_its_own_verdict(page):  # noqa: F811
    text = f"reference: a\nmax_action_error: 0.1\nmax_memory_gib: 99\nvariants: {{a: , '{MARKUP}': }}"
    Path("sweep.html").write_text(render_page(*judged(text, acting(20, 0), acting(5, 1))))
    page.goto(Path("sweep.html").absolute().as_uri())
    assert page.locator("#cells td").evaluate_all(ARE_ALL_IN_VIEW)
    assert_sound(page)
    page.locator("#cells a").last.click()
    assert "actions too far off" in page.locator(":target .verdict.fail").first.inner_text()


def test_the_scorecards_totals_are_in_view(page):  # noqa: F811
    vlaprof("scorecard", ROOT / "examples/roboseed-units.csv", "--html", "card.html")
    page.goto(Path("card.html").absolute().as_uri())
    assert page.locator(".cards td").evaluate_all(ARE_ALL_IN_VIEW)
    assert_sound(page)
