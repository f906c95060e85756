"""Serves a policy without measuring it."""

import os
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from vlaprof.common.errors import InputError, PolicyError
from vlaprof.common.messages import message
from vlaprof.loadgen.kserve import KServeClient
from vlaprof.profiler.measure.devices.selection import open_target
from vlaprof.profiler.measure.memory.gpu import GpuProbe
from vlaprof.profiler.measure.own_server import OwnServer, listen, plan_server, start_server
from vlaprof.profiler.measure.processes.interpreter import require_packages
from vlaprof.profiler.measure.serving import check_checkpoints, serving_warnings, warm_up_observations
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.spec.run import Spec
from vlaprof.protocols import control, wire
from vlaprof.protocols.layout_reader import LayoutReader
from vlaprof.protocols.protocol import Protocol, describe_cameras
from vlaprof.protocols.slots import IMAGE_FORMATS

# NVML's list of processes holds a lock of the driver's, so it is seldom read.
_MEMORY_INTERVAL_S = 10.0
_OPENPI_NEEDS = {"msgpack": "msgpack", "websockets": "websockets"}


def host(
    spec: Spec, api: control.ServedApi, address: str, port: int, baseline: Record | None, say: Callable[[str], None]
) -> NoReturn:
    with open_target(spec.device) as target, tempfile.TemporaryFile() as memory_file:
        monitoring = control.Monitoring(
            baseline_p95_ms=_latency_of(baseline) if baseline else None, device_memory_fd=memory_file.fileno()
        )
        if baseline and baseline.device.model != target.device.model:
            say(f"Warning: The baseline was measured on {baseline.device.model}, and this is {target.device.model}.")
        probe = GpuProbe(target) if target.is_gpu else None
        plan = plan_server(spec)
        if api == "openpi":
            require_packages(plan.python, _OPENPI_NEEDS)
        check_checkpoints(plan.policy)
        with start_server(plan, target, listen(address, port), None, api=api, monitoring=monitoring) as server:
            try:
                description = server.wait_until_ready(spec.startup_timeout, lambda: None).description
                resolved = control.resolve(plan.protocol, description, plan.default_inputs)
                protocol = resolved.protocol
                if api == "openpi" and protocol.layout is not None:
                    protocol = _check_the_layout(resolved, plan.python)
                for warning in serving_warnings(spec, plan.policy, description, target.device):
                    say(f"Warning: {warning}")
                if spec.speedups:
                    say(
                        f"Applying {', '.join(spec.speedups)}, which may take minutes. The generated observations "
                        f"have {describe_cameras(protocol.cameras or {})}."
                    )
                    _warm_up(server, protocol, spec.startup_timeout)
            except PolicyError as error:
                raise server.explain(error, has_answered=False) from error
            say(f"Serving {spec.policy} on {target.device.model} at {server.url}{wire.INFER_PATH}")
            if api == "openpi":
                say(f"openpi's clients connect to {server.url.replace('http', 'ws', 1)}")
            if probe:
                _share_the_memory_readings(server.child.process, probe, memory_file.fileno())
            server.child.process.wait()
            exit_error = server.child.exit_error("The policy's process", wait_s=0)
            assert exit_error
            raise exit_error


def _latency_of(baseline: Record) -> float:
    summary = baseline.under_todays_rules().summary
    if summary.latency_p95_ms is None:
        raise InputError(message("The baseline has no L95. {why}", why=summary.why_missing("latency_p95_ms")))
    if summary.timed_requests < LEAST_SCORED_REQUESTS:
        raise InputError(
            f"The baseline has {summary.timed_requests} timed requests, which is too few for an alert to rest on its "
            f"L95. Give a record of {LEAST_SCORED_REQUESTS} or more."
        )
    return summary.latency_p95_ms


def _share_the_memory_readings(process: "subprocess.Popen[bytes]", probe: GpuProbe, descriptor: int) -> None:
    """Until the server ends. The readings are taken here because the policy's environment may lack NVML's binding."""
    while process.poll() is None:
        size_bytes = probe.held_now_bytes(process.pid) or 0
        os.pwrite(descriptor, size_bytes.to_bytes(8, "little"), 0)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_MEMORY_INTERVAL_S)


def _check_the_layout(resolved: control.Resolved, python: str) -> Protocol:
    """Returns the protocol as the clients will send it."""
    reader = LayoutReader(resolved)
    if any(slot.form in IMAGE_FORMATS for slot in reader.slots.values()):
        require_packages(python, {"PIL": "pillow"})
    return reader.protocol


def _warm_up(server: OwnServer, protocol: Protocol, timeout_s: float) -> None:
    client = KServeClient(server.connection, model_path=control.WARM_UP_PATH)
    for observation in warm_up_observations(protocol):
        client.infer(observation, timeout_s)
    client.reset(timeout_s)
