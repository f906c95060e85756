"""A policy's error keeps its type and the settings that it names, from a real server to the profiler."""

import tempfile
from contextlib import contextmanager

import httpx
import numpy as np
import pytest

from tests.support import write_policy
from vlaprof.common.errors import OutOfMemoryError, PolicyError
from vlaprof.common.messages import as_key
from vlaprof.loadgen.kserve import KServeClient
from vlaprof.profiler.measure.devices.selection import open_target
from vlaprof.profiler.measure.own_server import listen, plan_server, start_server
from vlaprof.profiler.measure.processes.file_watch import FileWatch
from vlaprof.profiler.spec.run import Spec
from vlaprof.protocols.wire import INFER_PATH

OUT_OF_MEMORY = "raise RuntimeError('CUDA out of memory.')"
STATE = {"state": np.zeros(2, np.float32)}


@contextmanager
def server_of(policy):
    with (
        open_target("cpu") as target,
        tempfile.TemporaryFile() as log,
        start_server(plan_server(Spec(policy=policy)), target, listen("127.0.0.1", 0), log, FileWatch()) as server,
    ):
        yield server


def wait_until_ready(server):
    server.wait_until_ready(60, lambda: None)


def assert_advises_a_lower_precision(error, doing):
    assert f"ran out of memory while {doing}" in str(error)
    assert "Try a lower --precision," in str(error)
    assert "Try a lower `precision`," in error.message.spelled(as_key)


def test_out_of_memory_while_loading():
    with server_of(write_policy(load=OUT_OF_MEMORY)) as server:
        with pytest.raises(OutOfMemoryError) as from_status:
            wait_until_ready(server)
        with pytest.raises(OutOfMemoryError) as from_request:
            KServeClient(server.connection).send(STATE, timeout_s=60)
        readiness = httpx.get(f"{server.url}/v2/health/ready", trust_env=False)
    assert_advises_a_lower_precision(from_status.value, "loading")
    assert from_request.value.message == from_status.value.message
    assert (readiness.status_code, readiness.json()["error"]) == (503, str(from_status.value))


def test_out_of_memory_while_answering_and_resetting():
    with server_of(write_policy(f"def reset(self): {OUT_OF_MEMORY}", infer="np.ones(2**50)")) as server:
        wait_until_ready(server)
        client = KServeClient(server.connection)
        with pytest.raises(OutOfMemoryError) as answering:
            client.send(STATE, timeout_s=60)
        with pytest.raises(OutOfMemoryError) as resetting:
            client.reset(timeout_s=60)
        other_clients_reply = httpx.post(server.url + INFER_PATH, json={"inputs": []}, trust_env=False)
    assert_advises_a_lower_precision(answering.value, "answering a request")
    assert_advises_a_lower_precision(resetting.value, "resetting")
    assert (other_clients_reply.status_code, other_clients_reply.json()["error"]) == (500, str(answering.value))


def test_another_failure_keeps_its_advice_and_is_not_out_of_memory():
    with server_of(write_policy(infer="import not_installed")) as server:
        wait_until_ready(server)
        with pytest.raises(PolicyError) as raised:
            KServeClient(server.connection).send(STATE, timeout_s=60)
    assert not isinstance(raised.value, OutOfMemoryError)
    assert "interpreter with `python`." in raised.value.message.spelled(as_key)
