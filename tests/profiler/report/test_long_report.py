"""What drawing costs is paid only where there is something to draw."""

import subprocess
import sys

from tests.records import make_record
from vlaprof.profiler.report.html import render_report


def test_a_report_of_many_records_has_each_in_full_apart_from_its_charts():
    records = [make_record(range(1, 201), name=f"model-{number}") for number in range(25)]
    page = render_report(records)
    assert "<svg" not in page
    assert "this many records has no charts" in page
    assert page.count("How D is made up") == 25
    assert "Latency distribution" not in page

    alone = render_report(records[:1])
    assert alone.count("<svg") == 3
    assert "has no charts" not in alone


def test_neither_measuring_nor_the_python_api_loads_matplotlib():
    program = "import sys, vlaprof.profiler.api, vlaprof.profiler.jobs.worker; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
