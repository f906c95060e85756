"""Records that were measured over the fake driver, in the list, in Compare and in reports."""

import html
import re
import shutil
from pathlib import Path

import pytest

from tests.fakes.gpu_run import measure
from tests.profiler.service.client import text
from tests.support import ROOT, service, vlaprof, wait_for


@pytest.mark.slow
def test_gpu_records_are_listed_compared_and_reported(install_driver):
    install_driver()
    # With the context's 0.5 GiB, 2 GiB of weights and 0.5 GiB of activations, M is 3 GiB.
    old, new = measure(), measure(load_temporary=4)
    for version in (1, 2):
        shutil.copy(ROOT / f"tests/released/format-{version}/records/gpu.json", f"records/gpu-{version}.json")
    with service("--device", "cpu") as client:
        wait_for(lambda: client.get("/api/records").json()["total"] == 4)
        listed = text(client.get("/"))
        assert old.record.device.model in listed and listed.count("3.00 6.50 to load") == 3
        fitting = client.get("/api/records", params={"max_memory_gib": 4}).json()["records"]
        assert [each["id"] for each in fitting] == [old.record.id]
        assert "1 to 1 of 1" in text(client.get("/", params={"max_memory_gib": "4 GiB"}))
        assert "2 records are left out" in text(client.get("/", params={"max_p95_ms": 1e6}))

        ticked = {"record": [old.record.id, new.record.id]}
        compared = text(client.get("/compare", params=ticked, follow_redirects=True))
        assert re.search(r"Is \S+ load_temporary=4 worse than \S+\?", compared)
        assert "M 3.00 GiB 3.00 GiB none Load peak 3.00 GiB 6.50 GiB +3.50 GiB" in compared
        assert "The load peak grew from 3.00 GiB to 6.50 GiB" in compared

    table = vlaprof("compare", old.record_path, new.record_path, "--markdown").out
    assert "| Load peak | 3.00 GiB | 6.50 GiB | +3.50 GiB |" in table
    files = sorted(Path("records").glob("*.json"))
    assert vlaprof("report", *files).code == 0
    report = html.unescape(Path("report.html").read_text())
    assert report.count("<article") == 4 and report.count("load peak 6.50 GiB") == 3 and "CUDA p95" in report
    assert vlaprof("report", *files, "--markdown").out.count("| 3.00 |") == 4
