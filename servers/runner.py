"""Loads the policy, calls it and times its stages. Everything here but `status` belongs to the worker thread."""

import json
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from vlaprof.common.errors import ErrorReport, InputError, PolicyError
from vlaprof.common.validation import explain
from vlaprof.protocols.control import Description, ServerSpec, Status, resolve
from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import Input
from vlaprof.servers import runtime
from vlaprof.servers.faults import explain_fault
from vlaprof.servers.policies.loading import load_policy
from vlaprof.servers.runtime import started_torch_cuda

if TYPE_CHECKING:
    from vlaprof.servers.breakdown.examination import Examination

_UNWATCHED = nullcontext()
STAGES = ("preprocess", "model", "postprocess")
_EXPECTED = "Return an array of shape (horizon, action_dim), or {'actions': array}."


class PolicyRunner:
    def __init__(self, spec: ServerSpec) -> None:
        self.status = Status(state="loading")
        self._spec = spec
        self._policy: Any = None
        self._timer = StageTimer()
        self.exact_inputs: dict[str, Input] | None = None
        """Where they are more than RGB cameras and a flat state."""
        self._examination: Examination | None = None

    def load(self) -> None:
        started_s = time.perf_counter()
        try:
            with self._guarded("loading"):
                self._policy = load_policy(self._spec)
                load_s = time.perf_counter() - started_s
                description = _describe(self._policy)
        except PolicyError as error:
            refused = isinstance(error.__cause__, InputError)
            self.status = Status(state="failed", error=ErrorReport.of(InputError(error.message) if refused else error))
        else:
            # The profiler reports a policy that does not fit its protocol.
            with suppress(PolicyError):
                protocol = resolve(self._spec.protocol, description, self._spec.default_inputs).protocol
                self.exact_inputs = None if protocol.is_plain else protocol.inputs()
            can_reset = callable(getattr(self._policy, "reset", None))
            self.status = Status(state="ready", description=description, can_reset=can_reset, load_s=load_s)

    def infer(self, observation: Observation, queued_s: float) -> tuple[np.ndarray, dict[str, float]]:
        policy, timer = self._policy, self._timer
        with self._guarded("answering a request"), self._examination.watching() if self._examination else _UNWATCHED:
            runtime.turn_gradients_off()
            timer.start()
            batch = policy.preprocess(observation) if hasattr(policy, "preprocess") else observation
            timer.mark()
            output = policy.infer(batch)
            if hasattr(policy, "postprocess"):
                timer.mark()
                output = policy.postprocess(output)
            else:
                # JAX has no events, so without this wait its model would be timed as postprocessing.
                wait_for_jax(output)
                timer.mark()
            actions = to_actions(output)
            timer.mark()
            return actions, timer.finish(queued_s)

    def examination(self) -> "Examination":
        """From the first call on, it watches every request. Its imports must not count in M."""
        from vlaprof.servers.breakdown.examination import Examination

        self._examination = self._examination or Examination(self._policy, self._spec.device)
        return self._examination

    def reset(self) -> None:
        if self.status.can_reset:
            with self._guarded("resetting"):
                self._policy.reset()
                # Work that a reset leaves on the GPU must not spill into the next request's time.
                if cuda := runtime.started_torch_cuda():
                    cuda.synchronize()

    @contextmanager
    def _guarded(self, doing: str) -> Iterator[None]:
        try:
            yield
        # Research code calls sys.exit(), which must not end the worker.
        except BaseException as error:
            message = explain_fault(error, doing)
            if self._spec.device != "cpu" and not isinstance(error, InputError) and (why := runtime.gpu_problem()):
                message += f" It was given a GPU, but {why}. Install a CUDA build, or pass --device cpu."
            raise PolicyError(message) from error


def _describe(policy: Any) -> Description:
    reported = policy.describe() if hasattr(policy, "describe") else {}
    if not isinstance(reported, Mapping):
        raise PolicyError(f"describe() returned {type(reported).__name__}. Return a dict.")
    plain = json.loads(json.dumps(dict(reported), default=_plain), parse_constant=str)
    known = {key: plain.pop(key) for key in Description.model_fields if key in plain and key != "details"}
    for key in ("weights", "overwritten_weights"):
        paths = known.get(key) or []
        # Made absolute here, because the policy may have changed the working folder.
        known[key] = [
            str(Path(str(path)).expanduser().absolute()) for path in (paths if isinstance(paths, list) else [paths])
        ]
    try:
        return Description(**known, details=plain)
    except ValidationError as error:
        raise PolicyError(f"The policy's describe() is not valid: {explain(error)}.") from error


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    return value.__name__ if isinstance(value, type) else str(value)


class StageTimer:
    def __init__(self) -> None:
        self._events: list[Any] = []
        self._marks_s: list[float] = []

    def start(self) -> None:
        # Only once the policy has started CUDA: a context of our own making would count as its memory.
        if not self._events and (cuda := started_torch_cuda()):
            self._events = [cuda.Event(enable_timing=True) for _ in range(len(STAGES) + 1)]
        self._marks_s = []
        self.mark()

    def mark(self) -> None:
        """Ends a stage and begins the next."""
        if self._events:
            self._events[len(self._marks_s)].record()
        self._marks_s.append(time.perf_counter())

    def finish(self, queued_s: float) -> dict[str, float]:
        timings = {"queue_ms": (self._marks_s[0] - queued_s) * 1e3}
        for stage, (start_s, end_s) in zip(STAGES, pairwise(self._marks_s), strict=True):
            timings[f"{stage}_ms"] = (end_s - start_s) * 1e3
        if self._events:
            self._events[-1].synchronize()
            for stage, (start, end) in zip(STAGES, pairwise(self._events), strict=True):
                timings[f"{stage}_cuda_ms"] = start.elapsed_time(end)
        return timings


def to_actions(output: Any) -> np.ndarray:
    """A copy: under CUDA graphs or a reused buffer, the next call overwrites the original."""
    if isinstance(output, Mapping):
        if "actions" not in output:
            raise PolicyError(f"The policy returned the keys {list(output)[:10]} and no 'actions'. {_EXPECTED}")
        output = output["actions"]
    torch = sys.modules.get("torch")
    if torch and isinstance(output, torch.Tensor):
        output = output.detach().cpu().float().numpy()
    try:
        array = np.asarray(output)
    except (ValueError, TypeError):
        array = np.asarray(None)
    if not np.can_cast(array.dtype, np.float32, "same_kind"):
        raise PolicyError(f"The policy returned {type(output).__name__}, not an array of numbers. {_EXPECTED}")
    return array.astype(np.float32)


def wait_for_jax(output: Any) -> None:
    if jax := sys.modules.get("jax"):
        jax.block_until_ready(output)
