"""deploy/ under a real Prometheus, promtool and Compose."""

import json
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.fakes.foreign import free_port
from tests.records import make_record, on_day, save_record
from tests.support import ROOT, hosted, service, wait_for, write_policy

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


def test_prometheus_scrapes_the_service_and_every_dashboard_query_has_data():
    save_record(make_record([100] * 200, created=on_day(1)))
    save_record(make_record([200] * 200, created=on_day(2), limits={"min_d": 99}))
    Path("token").write_text(TOKEN)
    address = f"127.0.0.1:{free_port()}"
    with service("--device", "cpu", env={**os.environ, "VLAPROF_SERVICE_TOKEN": TOKEN}) as client:
        lint(client.get("/metrics", auth=("", TOKEN)).text)
        config = (DEPLOY / "prometheus.yml").read_text().replace("vlaprof:8080", client.base_url.netloc.decode())
        config = config.replace("/run/secrets/vlaprof_token", "token").replace("alerts.yml", str(DEPLOY / "alerts.yml"))
        Path("prometheus.yml").write_text(config.replace("30s", "1s"))
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
        with subprocess.Popen(["prometheus", *flags]) as prometheus:

            def query(expression):
                expression = re.sub(r"\$(device|name)", ".*", expression)
                with suppress(httpx.TransportError, ValueError):
                    reply = httpx.get(f"http://{address}/api/v1/query", params={"query": expression}, trust_env=False)
                    return reply.json()["data"]["result"]

            try:
                assert wait_for(lambda: query("vlaprof_latency_p95_seconds"))[0]["value"][1] == "0.2"
                dashboard = json.loads((DEPLOY / "grafana/dashboards/vlaprof.json").read_text())
                expressions = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
                assert len(expressions) > 5 and not [each for each in expressions if not query(each)]
                for variable in dashboard["templating"]["list"]:
                    series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                    assert label in query(series)[0]["metric"]
                for alert in ("VlaprofLatencyRegression", "VlaprofBudgetNotMet", "VlaprofResultsStale"):
                    assert wait_for(lambda alert=alert: query(f'ALERTS{{alertname="{alert}", alertstate="firing"}}'))
            finally:
                prometheus.kill()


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
