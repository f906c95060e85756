"""deploy/ under a real Prometheus, promtool and Compose."""

import json
import os
import re
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.fakes.foreign import free_port
from tests.records import make_record, on_day, save_record
from tests.support import ROOT, hosted, service, wait_for, write_policy
from vlaprof import loop
from vlaprof.loadgen.http import HttpConnection
from vlaprof.loadgen.kserve import KServeClient
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.protocols.protocol_file import DEFAULT_PRESET, load_protocol

pytestmark = pytest.mark.peers
DEPLOY = ROOT / "deploy"
TOKEN = "0123456789abcdef0123"


def lint(exposition):
    linted = subprocess.run(["promtool", "check", "metrics"], input=exposition, capture_output=True, text=True)
    # promtool takes the D of the score for an abbreviation of days.
    assert set(linted.stderr.splitlines()) <= {"vlaprof_d_score metric names should not contain abbreviated units"}


def test_the_rules_pass_their_tests():
    assert subprocess.run(["promtool", "test", "rules", DEPLOY / "alerts.test.yml"]).returncode == 0


def test_the_hosts_metrics_are_well_formed():
    with hosted(write_policy()) as url:
        for body in ({"inputs": []}, {}):
            httpx.post(f"{url}/v2/models/policy/infer", json=body, trust_env=False)
        exposition = httpx.get(f"{url}/metrics", trust_env=False).text
    lint(exposition)
    assert 'vlaprof_server_errors_total{code="400"} 1' in exposition


@contextmanager
def prometheus(replacements):
    """Runs the shipped configuration with other targets, and gives a function that asks it."""
    config = (DEPLOY / "prometheus.yml").read_text().replace("alerts.yml", str(DEPLOY / "alerts.yml"))
    for old, new in {"/run/secrets/vlaprof_token": "token", "30s": "1s", "10s": "1s", **replacements}.items():
        assert old in config
        config = config.replace(old, new)
    Path("token").write_text(TOKEN)
    Path("prometheus.yml").write_text(config)
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        expression = re.sub(r"\$(device|name|instance)", ".*", expression)
        with suppress(httpx.TransportError, ValueError):
            reply = httpx.get(f"http://{address}/api/v1/query", params={"query": expression}, trust_env=False)
            return reply.json()["data"]["result"]

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *flags]) as process:
        try:
            yield query
        finally:
            process.kill()


def require_data_for_every_query(dashboard_name, query):
    dashboard = json.loads((DEPLOY / "grafana/dashboards" / dashboard_name).read_text())
    expressions = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert len(expressions) > 5
    for expression in expressions:
        print(expression)
        assert wait_for(lambda expression=expression: query(expression), timeout_s=30)
    for variable in dashboard["templating"]["list"]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert label in query(series)[0]["metric"]


def test_prometheus_scrapes_the_service_and_every_dashboard_query_has_data():
    save_record(make_record([100] * 200, created=on_day(1)))
    too_fast = {"control_hz": 500, "prediction_horizon": 8}
    save_record(make_record([200] * 200, created=on_day(1), name="slow", protocol=too_fast))
    save_record(make_record([200] * 200, created=on_day(2), limits={"min_d": 99}))
    with service("--device", "cpu", env={**os.environ, "VLAPROF_SERVICE_TOKEN": TOKEN}) as client:
        lint(client.get("/metrics", auth=("", TOKEN)).text)
        with prometheus({"vlaprof:8080": client.base_url.netloc.decode()}) as query:
            assert wait_for(lambda: query("vlaprof_latency_p95_seconds"))[0]["value"][1] == "0.2"
            require_data_for_every_query("vlaprof.json", query)
            for alert in ("LatencyRegression", "BudgetNotMet", "ResultsStale", "DoesNotKeepUp"):
                assert wait_for(lambda alert=alert: query(f'ALERTS{{alertname="Vlaprof{alert}", alertstate="firing"}}'))


def test_a_stuttering_robot_and_its_slow_server_fill_the_fleets_dashboard_and_raise_its_alerts():
    baseline = save_record(make_record([5] * 200))
    stopped = threading.Event()

    def control(recorder, url):
        observation = FixedInputs(load_protocol(DEFAULT_PRESET)).timed(0)
        with closing(HttpConnection(url)) as connection:
            client = recorder.watch(KServeClient(connection), "policy")
            while not stopped.is_set():
                recorder.tick()
                recorder.observed()
                client.infer(observation, 10)
                recorder.acted()
                recorder.no_action()

    with (
        hosted(write_policy(infer="time.sleep(0.03); return np.zeros((8, 7))"), "--baseline", baseline) as url,
        loop(100, metrics_port=0) as recorder,
    ):
        httpx.post(f"{url}/v2/models/policy/infer", json={}, trust_env=False)
        targets = [url.removeprefix("http://"), f"127.0.0.1:{recorder.metrics_port}"]
        threading.Thread(target=control, args=(recorder, url), daemon=True).start()
        replacements = {"targets: []": f"targets: {targets}", '["vlaprof:8080"]': "[]"}
        try:
            with prometheus(replacements) as query:
                # There is no GPU here. The fake driver's test covers that series.
                require_data_for_every_query(
                    "fleet.json", lambda text: query(text.replace("memory_device_bytes", "baseline_p95_seconds"))
                )
                for alert in ("LateTicks", "StarvedTicks", "LiveLatencyHigh"):
                    assert wait_for(lambda alert=alert: query(f'ALERTS{{alertname="Vlaprof{alert}"}}'))
            for target in targets:
                lint(httpx.get(f"http://{target}/metrics", trust_env=False).text)
        finally:
            stopped.set()


def test_compose_publishes_on_loopback_has_no_password_of_its_own_and_reserves_a_gpu_by_id():
    files = ["-f", ROOT / "docker-compose.yml", "-f", DEPLOY / "docker-compose.gpu.yml"]
    variables = {"VLAPROF_SERVICE_TOKEN": TOKEN, "GRAFANA_PASSWORD": "chosen", "VLAPROF_GPU": "1"}

    def config(**given):
        command = ["docker-compose", *files, "config", "--format", "json"]
        return subprocess.run(command, env={"PATH": os.environ["PATH"], **given}, capture_output=True)

    services = json.loads(config(**variables).stdout)["services"]
    assert {port["host_ip"] for each in services.values() for port in each["ports"]} == {"127.0.0.1"}
    assert services["vlaprof"]["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] == ["1"]
    mounts = [volume for each in services.values() for volume in each["volumes"] if volume["type"] == "bind"]
    assert all(Path(mount["source"]).exists() and mount["read_only"] for mount in mounts)
    for name in variables:
        assert name.encode() in config(**{**variables, name: ""}).stderr
