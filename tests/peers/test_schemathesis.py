"""Requests generated from the service's own OpenAPI description."""

import subprocess

import pytest

from tests.records import make_record, save_record
from tests.support import service

pytestmark = pytest.mark.peers
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_the_service_keeps_to_its_description(peer_python):
    save_record(make_record([5] * 200))
    with service("--device", "cpu") as client:
        command = [
            peer_python("schemathesis").with_name("schemathesis"),
            "run",
            str(client.base_url.join("/openapi.json")),
        ]
        flags = ["--checks", CHECKS, "--seed", "0", "--max-examples", "25", "--suppress-health-check", "all"]
        done = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stdout[-6000:]
        assert client.get("/healthz").status_code == 200
