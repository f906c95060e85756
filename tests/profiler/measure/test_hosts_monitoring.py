"""What `host` exports besides its own requests."""

import _thread
import re
import threading
import time

import httpx
import pytest

from tests.fakes.driver import GIB, Card
from tests.fakes.gpu_run import POLICY
from tests.records import make_record, save_record
from tests.support import vlaprof, write_policy
from vlaprof.profiler.measure import hosting
from vlaprof.profiler.spec.run import Spec


@pytest.mark.slow
@pytest.mark.parametrize("is_known", [True, False])
def test_the_gpus_memory_is_exported_only_where_it_is_surely_the_servers(install_driver, is_known):
    install_driver(Card(others={5000: 7 * GIB}) if is_known else Card(lists="without_memory"))
    scrapes = []

    def scrape(url):
        deadline_s = time.monotonic() + (30 if is_known else 1)
        while time.monotonic() < deadline_s and "memory_device_bytes" not in "".join(scrapes):
            scrapes.append(httpx.get(f"{url}/metrics", trust_env=False).text)
        _thread.interrupt_main()

    def say(line):
        if line.startswith("Serving"):
            threading.Thread(target=scrape, args=re.findall(r"http://[\d.:]+", line)).start()

    with pytest.raises(KeyboardInterrupt):
        hosting.host(Spec(policy=str(POLICY)), "kserve", "127.0.0.1", 0, make_record([40] * 200), say)
    sizes = re.findall(r"^vlaprof_server_memory_device_bytes (\S+)", scrapes[-1], re.MULTILINE)
    assert [GIB < float(size) < 7 * GIB for size in sizes] == ([True] if is_known else [])
    assert "vlaprof_server_baseline_p95_seconds 0.04" in scrapes[-1]


def test_a_baseline_without_an_l95_is_refused():
    record = make_record([40] * 200, status="incomplete", fault="It stopped.")
    result = vlaprof("host", write_policy(), "--device", "cpu", "--port", 0, "--baseline", save_record(record))
    assert result.code == 2 and "The baseline has no L95" in result.text


def test_a_baseline_of_few_requests_is_refused():
    record = make_record([40] * 20)
    result = vlaprof("host", write_policy(), "--device", "cpu", "--port", 0, "--baseline", save_record(record))
    assert result.code == 2 and "has 20 timed requests" in result.text
