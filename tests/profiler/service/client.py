"""Uses a running service as its users do."""

import html
import re

from prometheus_client.parser import text_string_to_metric_families

from tests.support import wait_for

FEW = {"requests": 20, "warmup": 2}
ON_CPU = ("--device", "cpu", "--policies", "policies")


def submit(client, policy, **settings):
    reply = client.post("/api/jobs", json={"policy": policy, **FEW, **settings})
    assert reply.status_code == 202, reply.text
    return reply.json()["id"]


def state_of(client, job_id):
    return client.get(f"/api/jobs/{job_id}").json()["state"]


def finished(client, job_id):
    wait_for(lambda: state_of(client, job_id) not in ("queued", "running"))
    return client.get(f"/api/jobs/{job_id}").json()


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(each.name, each.labels.get("name")): each.value for family in families for each in family.samples}


def text(reply):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]+>", " ", reply.text, flags=re.S)).split())
