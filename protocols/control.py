"""What the profiler and its own server tell each other apart from inference, and how that settles the protocol."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import JsonValue, ValidationError

from vlaprof.common.errors import ErrorReport, PolicyError
from vlaprof.common.folders import cache_folder
from vlaprof.common.messages import Message, message
from vlaprof.common.model import Model
from vlaprof.common.validation import explain
from vlaprof.protocols.protocol import Arrays, Cameras, Count, History, Precision, Protocol, StateDim, StateParts
from vlaprof.protocols.speedups import AppliedSpeedup, Tuning

STATUS_PATH = "/vlaprof/status"
RUNTIME_PATH = "/vlaprof/runtime"
RELEASE_CACHE_PATH = "/vlaprof/release-cache"
BREAKDOWN_PATH = "/vlaprof/breakdown"
SEED_PATH = "/vlaprof/seed"
HELD_TENSORS_PATH = "/vlaprof/held-tensors"
RESET_PEAKS_PATH = "/vlaprof/reset-peaks"
WARM_UP_PATH = "/vlaprof/warm-up"


# Libraries that allocate GPU memory which torch does not count. JAX and TensorFlow are not listed, because they are
# often imported and left unused, as by openpi and OpenVLA.
OWN_ALLOCATORS = ("onnxruntime", "tensorrt", "tensorrt_llm", "vllm", "cupy", "pycuda", "llama_cpp")

ServedApi = Literal["kserve", "openpi"]
PolicyKind = Literal["demo", "file", "lerobot", "object"]
Source = Literal["reported", "declared", "default", "unstated"]
_SETTINGS = ("precision", "integration_steps", "prediction_horizon", "execution_horizon")
# Each kind of input, and the fields of a protocol that describe it.
_INPUTS = {"cameras": ("cameras",), "state_dim": ("state_dim", "state"), "arrays": ("arrays",)}


class PolicySource(Model):
    kind: PolicyKind
    path: str | None = None
    function: str = "load"
    checkpoints: tuple[str, ...] = ()
    """Local paths, the main artifact first."""
    options: dict[str, str] = {}


class Monitoring(Model):
    """What a hosted server exports that only the command which hosts it can know."""

    baseline_p95_ms: float | None = None
    device_memory_fd: int | None = None
    """A file whose first 8 bytes are the latest reading, little-endian. It is 0 while there is none."""


class ServerSpec(Model):
    """Sent on the server's standard input, where other users cannot read the options."""

    source: PolicySource
    device: Literal["cpu", "cuda:0"]
    protocol: Protocol
    default_inputs: Protocol
    tuning: Tuning = Tuning()
    monitoring: Monitoring = Monitoring()
    api: ServedApi = "kserve"
    """KServe's routes are always served, and openpi's WebSocket only if it is named."""
    listen_fd: int | None
    """None where there is no server, and the policy runs in the caller's own process."""
    object_fd: int | None = None
    """For a policy from the caller's own process: a file with the caller's import path, and then the policy."""
    measured: bool
    """Whether the routes that release the cache and reset the peaks are served."""


class Description(Model):
    """What a policy says is really in force."""

    precision: Precision | None = None
    integration_steps: Count | None = None
    prediction_horizon: Count | None = None
    execution_horizon: Count | None = None
    cameras: Cameras | None = None
    state_dim: StateDim | None = None
    state: StateParts | None = None
    arrays: Arrays | None = None
    history: History | None = None
    weights: tuple[str, ...] = ()
    overwritten_weights: tuple[str, ...] = ()
    weights_are_exact: bool = False
    """The counted files hold just what the policy needs, even if its live tensors do not match them."""
    action_queue: bool | None = None
    fresh_replies: bool | None = None
    """True if every reply is computed in its own request, with no queue and no work in the background."""
    warnings: list[str] = []
    details: dict[str, JsonValue] = {}


class Status(Model):
    state: Literal["loading", "ready", "failed"]
    error: ErrorReport | None = None
    description: Description = Description()
    can_reset: bool = False
    load_s: float | None = None


TensorRole = Literal["parameter", "buffer", "tied", "loose"]
"""`tied` is a further name of a parameter or buffer. `loose` is a torch tensor or NumPy array in no module."""


class HeldTensor(Model):
    role: TensorRole
    shape: tuple[int, ...]
    integer_bits: int | None = None
    """The width of a module's integers, which may be quantised weights."""
    count: int = 1


class HeldTensors(Model):
    """What the server's process holds in memory."""

    tensors: list[HeldTensor] = []
    hides_some: bool = False
    """Whether a module keeps weights where they cannot be listed."""


class AllocatorStats(Model):
    """The counters of torch's CUDA allocator."""

    reserved_bytes: int
    reserved_peak_bytes: int
    allocated_peak_bytes: int


class JaxStats(Model):
    """The counters of JAX's allocator. Its peak cannot be reset, so it includes loading."""

    peak_bytes: int
    pool_bytes: int | None = None
    """What it has taken from the driver, in steps that double."""


class Runtime(Model):
    """The state of the server's process. Reading it never starts CUDA."""

    versions: dict[str, str] = {}
    settings: dict[str, str | int | bool] = {}
    environment: dict[str, str] = {}
    has_helpers: bool = True
    """Whether the policy may have threads or processes that work between requests."""
    busy_threads: tuple[str, ...] = ()
    """The names of the policy's threads that are at work, and not waiting for any."""
    module_files: tuple[str, ...] = ()
    """The files of the imported modules that are not in an installed package."""
    gpu_runtimes: tuple[str, ...] = ()
    """Imported libraries that can allocate on a GPU."""
    gpu_problem: str | None = None
    """Why the imported runtime cannot use the GPU."""
    gpu_name: str | None = None
    gpu_uuid: str | None = None
    allocator: AllocatorStats | None = None
    """Present once torch has started CUDA."""
    jax: JaxStats | None = None
    """Present once JAX has started on a GPU."""
    counts_allocations: bool = True
    """False where the runtime is set to allocate straight from the driver, and so keeps no figures."""
    gpus_used: int = 0
    offloaded_to: tuple[str, ...] = ()
    """Where a model's `device_map` put the layers that it did not put on the GPU."""
    speedups: tuple[AppliedSpeedup, ...] = ()
    """They are applied during the first request."""

    def only_torch_allocates(self) -> bool:
        if self.allocator is None or self.jax is not None:
            return False
        return set(self.gpu_runtimes).isdisjoint(OWN_ALLOCATORS)


def demo_weights_file(options: dict[str, str]) -> Path:
    # The number changes with the model's layout.
    return cache_folder() / f"demo-{options.get('size', 'small').lower()}-1.safetensors"


class Resolved(Model):
    protocol: Protocol
    sources: dict[str, Source]
    """Where each of the protocol's values came from."""


def resolve(asked: Protocol, description: Description, default_inputs: Protocol) -> Resolved:
    """The protocol in force: what the policy reports, or else what was asked for, or else the default inputs."""
    executed, predicted = asked.execution_horizon, description.prediction_horizon
    if executed and predicted and executed > predicted:
        raise PolicyError(too_few_actions(executed, predicted))
    origins: dict[Source, Protocol | Description] = {
        "reported": description,
        "declared": asked,
        "default": default_inputs,
    }
    values: dict[str, Any] = {"history": description.history or asked.history}
    sources: dict[str, Source] = {}
    for key, fields in _INPUTS.items():
        sources[key] = _source_of(key, asked, description, fallback="default")
        for field in fields:
            values[field] = getattr(origins[sources[key]], field)
    for key in _SETTINGS:
        sources[key] = _source_of(key, asked, description, fallback="unstated")
        if sources[key] == "reported":
            values[key] = getattr(description, key)
    if not values["arrays"]:
        del sources["arrays"]
    elif sources["arrays"] == "default":
        sources["arrays"] = "unstated"
    if values["state"]:
        values["state_dim"] = sum(values["state"].values())
    try:
        return Resolved(protocol=Protocol(**(dict(asked) | values)), sources=sources)
    except ValidationError as error:
        raise PolicyError(f"What the policy reports does not fit the protocol: {explain(error)}.") from error


def _source_of(key: str, asked: Protocol, description: Description, fallback: Source) -> Source:
    """Raises PolicyError if the policy reports another value than the one that was asked for."""
    wanted = _stated(asked, key)
    reported = _stated(description, key)
    if reported is None:
        return fallback if wanted is None else "declared"
    if wanted is not None and wanted != reported:
        name = "the state" if key == "state_dim" and asked.state else key
        raise PolicyError(
            f"A setting was not applied: {name} was to be {_show(wanted)}, and the policy reports "
            f"{_show(reported)}. To measure the policy as it is, leave that setting out, or the preset that has it."
        )
    return "reported"


@dataclass(frozen=True)
class _StateWithHistory:
    state: dict[str, int] | int
    history: int

    def __str__(self) -> str:
        return f"{_show(self.state)} with a history of {self.history}"


def _stated(origin: Protocol | Description, key: str) -> Any:
    """A value in a form that can be compared. An input includes its history, wherever that was written."""
    if key == "state_dim":
        state = origin.state or origin.state_dim
        if state and origin.history:
            return _StateWithHistory(state, origin.history)
        return state
    value = getattr(origin, key)
    if key in ("cameras", "arrays") and value:
        return {name: each.changed(history=each.history or origin.history) for name, each in value.items()}
    return value


def with_reply_length(resolved: Resolved, action_count: int) -> Resolved:
    """Confirms or fills in a horizon from a reply, which may hold either horizon's number of actions."""
    key = _horizon_of_length(resolved, action_count)
    protocol = resolved.protocol.with_values(**{key: action_count})
    return Resolved(protocol=protocol, sources={**resolved.sources, key: "reported"})


def _horizon_of_length(resolved: Resolved, action_count: int) -> str:
    predicted = resolved.protocol.prediction_horizon
    executed = resolved.protocol.execution_horizon
    if action_count == predicted:
        return "prediction_horizon"
    if action_count == executed:
        return "execution_horizon"
    if predicted is None:
        if executed is None or action_count > executed:
            return "prediction_horizon"
        if resolved.sources["execution_horizon"] == "declared":
            raise PolicyError(too_few_actions(executed, action_count))
    # Only a horizon that the policy itself reports explains a shorter reply. A declared one may have been ignored.
    elif executed is None and action_count < predicted and resolved.sources["prediction_horizon"] == "reported":
        return "execution_horizon"
    keys = "prediction_horizon"
    if executed is not None and action_count < executed:
        keys = "prediction_horizon and execution_horizon"
    raise PolicyError(
        f"A setting was not applied: a reply holds {action_count} action(s), and the policy or protocol has "
        f"prediction_horizon {predicted or 'unstated'} and execution_horizon {executed or 'unstated'}. "
        f"Set {keys} to {action_count} wherever it is stated: in the protocol, or in describe()."
    )


def too_few_actions(executed: int, predicted: int) -> Message:
    return message(
        "The robot is to execute {executed} actions of each reply, and the policy predicts only {predicted}. "
        "Set {--execution-horizon} to {predicted} or less.",
        executed=executed,
        predicted=predicted,
    )


def _show(value: object) -> str:
    if not isinstance(value, dict):
        return str(value)
    if not value:
        return "none"
    return ", ".join(f"{name} {each}" for name, each in value.items())
