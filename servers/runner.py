"""Loads the policy, calls it and times its stages. Everything here but `status` belongs to the worker thread."""

import copy
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from vlaprof.common.errors import ErrorReport, InputError, PolicyError, quoted
from vlaprof.common.messages import message
from vlaprof.common.privacy import Redactor
from vlaprof.protocols.control import Description, ServerSpec, Status, resolve
from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import Input
from vlaprof.protocols.speedups import AppliedSpeedup
from vlaprof.servers import runtime
from vlaprof.servers.description import describe_policy
from vlaprof.servers.faults import explain_fault, with_gpu_advice
from vlaprof.servers.policies.loading import load_policy
from vlaprof.servers.speedups.applying import apply_speedups, describe_effects, require_the_means
from vlaprof.servers.speedups.process import set_threads
from vlaprof.servers.speedups.subject import Effect, Loaded

if TYPE_CHECKING:
    from vlaprof.servers.breakdown.examination import Examination

STAGES = ("preprocess", "model", "postprocess")
_WHAT_TO_RETURN = "Return an array of shape (horizon, action_dim), or {'actions': array}."


@dataclass(frozen=True)
class Inference:
    actions: np.ndarray
    timings_ms: dict[str, float]
    """The keys are those of the reply: `queue_ms`, `STAGE_ms`, and on a GPU `STAGE_cuda_ms`."""


class PolicyRunner:
    def __init__(self, spec: ServerSpec) -> None:
        self.status = Status(state="loading")
        self.exact_inputs: dict[str, Input] | None = None
        """The inputs that a request must have, or None if they are only RGB cameras and a flat state."""
        self._spec = spec
        self._policy: Any = None
        self._timer = StageTimer()
        self._effects: dict[str, Effect] = {}
        self._examination: Examination | None = None

    def load(self) -> None:
        tuning = self._spec.tuning
        started_s = time.perf_counter()
        try:
            require_the_means(tuning, self._spec.device)
            set_threads(tuning.threads)
            self._policy = load_policy(self._spec)
            set_threads(tuning.threads)
            load_s = time.perf_counter() - started_s
            description = describe_policy(self._policy)
        except BaseException as error:
            fault = self._explain(error, "loading")
            reported = InputError(fault.message) if isinstance(error, InputError) else fault
            self.status = Status(state="failed", error=ErrorReport.of(reported))
            return
        self.exact_inputs = _exact_inputs(self._spec, description)
        can_reset = callable(getattr(self._policy, "reset", None))
        self.status = Status(state="ready", description=description, can_reset=can_reset, load_s=load_s)

    def infer(self, observation: Observation, queued_s: float) -> Inference:
        with self._explaining_faults("answering a request"), self._watching():
            if self._spec.tuning.speedups and not self._effects:
                self._apply_speedups(observation)
            actions = self._run_the_stages(observation)
            return Inference(actions, self._timer.finish(queued_s))

    def applied_speedups(self) -> tuple[AppliedSpeedup, ...]:
        return describe_effects(self._effects)

    def _apply_speedups(self, observation: Observation) -> None:
        """Only a request shows which modules the policy calls, and with what. The policy may write into its inputs."""
        loaded = Loaded(
            self._policy,
            self._spec.device,
            answer=lambda: self._run_the_stages(copy.deepcopy(observation)),
            reset=self._policy.reset if self.status.can_reset else lambda: None,
            instruction=observation["instruction"],
        )
        self._effects = apply_speedups(loaded, self._spec.tuning)

    def _run_the_stages(self, observation: Observation) -> np.ndarray:
        policy = self._policy
        timer = self._timer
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
            _wait_for_jax(output)
            timer.mark()
        actions = _to_actions(output)
        timer.mark()
        return actions

    def seed(self, number: int) -> None:
        with self._explaining_faults("being seeded"):
            runtime.seed(number)

    def reset(self) -> None:
        if not self.status.can_reset:
            return
        with self._explaining_faults("resetting"):
            self._policy.reset()
            # Work that a reset leaves on the GPU must not spill into the next request's time.
            cuda = runtime.started_torch_cuda()
            if cuda:
                cuda.synchronize()

    def examination(self) -> "Examination":
        """The first call starts the breakdown, which then watches every request."""
        # The import is late, so that it does not count in M.
        from vlaprof.servers.breakdown.examination import Examination

        if self._examination is None:
            self._examination = Examination(self._policy, self._spec.device)
        return self._examination

    def _watching(self) -> AbstractContextManager[None]:
        if self._examination is None:
            return nullcontext()
        return self._examination.watching()

    @contextmanager
    def _explaining_faults(self, doing: str) -> Iterator[None]:
        try:
            yield
        # Research code calls sys.exit(), which must not end the worker.
        except BaseException as error:
            raise self._explain(error, doing) from None

    def _explain(self, error: BaseException, doing: str) -> PolicyError:
        # In the caller's own process, Ctrl-C is the caller's.
        if isinstance(error, KeyboardInterrupt) and self._spec.listen_fd is None:
            raise error
        fault = explain_fault(error, doing, turned_gradients_off=self.status.state == "ready")
        # A hosted policy's faults go to other people's clients.
        fault = fault.with_message(fault.message.with_text(Redactor(self._spec.source.options.items()).hide))
        if self._spec.device == "cpu" or isinstance(error, InputError):
            return fault
        gpu_problem = runtime.gpu_problem()
        if gpu_problem:
            return with_gpu_advice(fault, gpu_problem)
        return fault


def _exact_inputs(spec: ServerSpec, description: Description) -> dict[str, Input] | None:
    try:
        protocol = resolve(spec.protocol, description, spec.default_inputs).protocol
        return None if protocol.is_plain else protocol.inputs()
    except PolicyError:
        # The profiler reports a policy that does not fit its protocol.
        return None


class StageTimer:
    def __init__(self) -> None:
        self._events: list[Any] = []
        self._marks_s: list[float] = []

    def start(self) -> None:
        if not self._events:
            self._events = _cuda_events()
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


def _cuda_events() -> list[Any]:
    """There are none until the policy has started CUDA, because a context that we made would count as its memory."""
    cuda = runtime.started_torch_cuda()
    if not cuda:
        return []
    return [cuda.Event(enable_timing=True) for _ in range(len(STAGES) + 1)]


def _to_actions(output: Any) -> np.ndarray:
    """Returns a copy, because under CUDA graphs or with a reused buffer the next call overwrites the original."""
    if isinstance(output, Mapping):
        if "actions" not in output:
            raise PolicyError(
                message(
                    "The policy returned the keys {keys} and no 'actions'. {advice}",
                    keys=quoted(str(list(output)[:10])),
                    advice=_WHAT_TO_RETURN,
                )
            )
        output = output["actions"]
    torch = sys.modules.get("torch")
    if torch and isinstance(output, torch.Tensor):
        output = output.detach().cpu().float().numpy()
    try:
        array = np.asarray(output)
    except (ValueError, TypeError):
        array = None
    if array is None or not np.can_cast(array.dtype, np.float32, "same_kind"):
        raise PolicyError(f"The policy returned {type(output).__name__}, not an array of numbers. {_WHAT_TO_RETURN}")
    return array.astype(np.float32)


def _wait_for_jax(output: Any) -> None:
    jax = sys.modules.get("jax")
    if jax:
        jax.block_until_ready(output)
