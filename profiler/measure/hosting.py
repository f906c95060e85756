"""Serves a policy without measuring it."""

from collections.abc import Callable
from typing import NoReturn

from vlaprof.common.errors import PolicyError
from vlaprof.loadgen.kserve import KServeClient
from vlaprof.profiler.measure.devices.selection import open_target
from vlaprof.profiler.measure.own_server import OwnServer, listen, plan_server, start_server
from vlaprof.profiler.measure.processes.interpreter import require_packages
from vlaprof.profiler.measure.serving import check_checkpoints, serving_warnings, warm_up_observations
from vlaprof.profiler.spec.run import Spec
from vlaprof.protocols import control, wire
from vlaprof.protocols.layout_reader import LayoutReader
from vlaprof.protocols.protocol import Protocol, describe_cameras
from vlaprof.protocols.slots import IMAGE_FORMATS

_OPENPI_NEEDS = {"msgpack": "msgpack", "websockets": "websockets"}


def host(spec: Spec, api: control.ServedApi, address: str, port: int, say: Callable[[str], None]) -> NoReturn:
    with open_target(spec.device) as target:
        plan = plan_server(spec)
        if api == "openpi":
            require_packages(plan.python, _OPENPI_NEEDS)
        check_checkpoints(plan.policy)
        with start_server(plan, target, listen(address, port), None, api=api) as server:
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
            server.child.process.wait()
            exit_error = server.child.exit_error("The policy's process", wait_s=0)
            assert exit_error
            raise exit_error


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
