"""A sweep on a real Ray cluster of two nodes on loopback."""

import json
from pathlib import Path

import psutil
import pytest

from tests.support import is_gone, started, wait_for, write_policy

pytestmark = pytest.mark.peers
LOAD = """
    print(settings.integration_steps, os.getpid(), file=open("loads", "a"), flush=True)
    while not os.path.exists("latch"):
        time.sleep(0.05)
"""


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    # Ray saves its token there.
    monkeypatch.setenv("HOME", str(tmp_path))
    # The first keeps Ray on loopback, and the second keeps it from reporting its use.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 2, "node_ip_address": "127.0.0.1", "object_store_memory": 80 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        yield cluster, cluster.add_node(**node)
    finally:
        cluster.shutdown()


def loads():
    return [tuple(map(int, line.split())) for line in Path("loads").read_text().splitlines()]


def test_a_node_that_stops_has_its_cell_run_again_whole(cluster):
    cluster, second_node = cluster
    write_policy(load=LOAD)
    Path("loads").touch()
    Path("sweep.yaml").write_text("policy: policy.py\nrequests: 20\nwarmup: 0\nmatrix: {steps: [1, 2, 3]}")
    with started("sweep", "sweep.yaml", "--ray", cluster.address, "--json") as sweep:
        wait_for(lambda: len(loads()) == 2, timeout_s=120)
        raylet = psutil.Process(second_node.all_processes["raylet"][0].process.pid)
        ((lost_steps, lost_pid),) = [load for load in loads() if raylet in psutil.Process(load[1]).parents()]
        cluster.remove_node(second_node, allow_graceful=False)
        wait_for(lambda: is_gone(lost_pid))
        assert len(loads()) == 2, "a node took two cells at once"
        Path("latch").touch()
        out, err = sweep.communicate(timeout=300)
    assert sweep.returncode == 0 and out.startswith("{"), out + err
    assert [cell["summary"]["timed_requests"] for cell in json.loads(out)["cells"]] == [20, 20, 20]
    assert sorted(steps for steps, _ in loads()) == sorted([1, 2, 3, lost_steps])
    assert len(list(Path("records").glob("*.json"))) == len(list(Path("records").glob("*.log"))) == 3
