"""How each thing that a server tells or shows makes a fuller setup. Nothing here sends a request."""

from dataclasses import replace
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message
from vlaprof.loadgen.client import Greeting
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.loadgen.sender import Sender
from vlaprof.profiler.measure.launch import Setup
from vlaprof.profiler.measure.origins import Origins
from vlaprof.profiler.measure.processes.file_watch import FileWatch
from vlaprof.profiler.measure.server import Server
from vlaprof.profiler.measure.sources.traffic import Robots, rate_of_each_robot_hz
from vlaprof.profiler.measure.weights.inventory import Inspection, Inventory
from vlaprof.profiler.measure.weights.observed import find_source_files
from vlaprof.profiler.record.weights import Weights
from vlaprof.protocols.control import Description, Resolved, Runtime, with_reply_length
from vlaprof.protocols.protocol import Protocol, ResetMode


def with_description(setup: Setup, description: Description, runtime: Runtime) -> Setup:
    warnings = [*setup.policy.warnings, *description.warnings]
    return replace(setup, policy=setup.policy.changed(details=description.details, warnings=warnings), runtime=runtime)


def require_the_asked_state(asked: Protocol, sent: Protocol) -> None:
    if asked.state_dim and sent.state_dim not in (0, asked.state_dim):
        raise InputError(f"state_dim is {asked.state_dim}, and the layout sends {sent.state_dim} values. Match them.")


def with_inputs(setup: Setup, resolved: Resolved, inputs: FixedInputs) -> Setup:
    workload = setup.workload.changed(
        sources=resolved.sources, inputs_sha256=inputs.sha256(), own_frames=inputs.own_frames
    )
    return replace(setup, protocol=resolved.protocol, workload=workload)


def with_first_reply(setup: Setup, server: Server, sender: Sender) -> Setup:
    workload = setup.workload.changed(request_bytes=sender.request_bytes, reply_shape=sender.validator.shape)
    device = setup.device
    is_unknown_to_nvml = server.target.is_gpu and server.target.gpu is None
    if is_unknown_to_nvml and setup.runtime.gpu_name:
        device = device.changed(model=setup.runtime.gpu_name)
    return replace(setup, workload=workload, device=device, process_seen=server.pid is not None)


def with_files(
    setup: Setup,
    inventory: Inventory,
    description: Description,
    watch: FileWatch,
    server: Server,
    earlier: Weights | None = None,
) -> Setup:
    """The weights, and the policy's own code and configs. `earlier` is what the same policy's first launch found."""
    opened = watch.opened_files(server.pid)
    reported = [Path(path) for path in description.weights]
    overwritten = [Path(path) for path in description.overwritten_weights]
    inspection = Inspection(server.held_tensors, description.weights_are_exact, setup.policy.kind == "object")
    weights = None
    if earlier:
        # Listing the policy's tensors is slow, and for the same files it would show the same.
        unchecked = inventory.count(reported, opened, overwritten, replace(inspection, held_tensors=lambda: None))
        if unchecked.files == earlier.files and unchecked.absent_reason is None:
            weights = earlier
    if weights is None:
        weights = inventory.count(reported, opened, overwritten, inspection)
    if setup.policy.kind == "lerobot" and weights.never_opened():
        raise InputError(
            message(
                "LeRobot did not load {checkpoint}, so the figures would not be of it. To measure it, name a whole "
                "LeRobot checkpoint's folder as the policy. Otherwise leave it out of {--checkpoint}.",
                checkpoint=weights.never_opened()[0],
            )
        )
    used_paths = [file.path for file in opened.files] + [Path(path) for path in setup.runtime.module_files]
    weight_hashes = {file.sha256 for file in weights.files}
    sources = [file for file in find_source_files(used_paths, watch.started_ns) if file.sha256 not in weight_hashes]
    policy = setup.policy.changed(source_files=sources)
    return replace(setup, weights=weights, policy=policy)


def with_episodes(setup: Setup, origins: Origins, greeting: Greeting, robots: Robots) -> Setup:
    """The horizons, when the policy is reset, and how often a robot asks. These depend on whether it has a queue."""
    resolved = Resolved(protocol=setup.protocol, sources=setup.workload.sources)
    if origins.queue is None:
        resolved = with_reply_length(resolved, origins.size.actions)
    protocol = resolved.protocol
    rate_hz = rate_of_each_robot_hz(robots, setup.workload.rate_hz, protocol.control_hz, executed(protocol, origins))
    workload = setup.workload.changed(reset=reset_mode(origins, greeting), sources=resolved.sources, rate_hz=rate_hz)
    return replace(setup, protocol=protocol, workload=workload)


def executed(protocol: Protocol, origins: Origins) -> int:
    """The control steps from one request to the next."""
    return protocol.execution_horizon or origins.size.actions


def reset_mode(origins: Origins, greeting: Greeting) -> ResetMode:
    if origins.reset_empties_the_queue:
        return "every_request"
    if greeting.can_reset:
        return "every_episode"
    return "never"
