"""The table of speed-ups, and applying some of them to a loaded policy."""

import importlib.util
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from vlaprof.common.errors import SpeedupError
from vlaprof.common.messages import message
from vlaprof.protocols.speedups import SPEEDUPS, AppliedSpeedup, Tuning
from vlaprof.servers.speedups.parts import in_few_words
from vlaprof.servers.speedups.subject import Effect, Loaded, Subject, UnsuitableError

# Each is imported only when it is asked for: a policy may not have torch, and its compiler takes seconds to import.
_FUNCTIONS = {
    "malloc": ("process", "keep_freed_memory"),
    "channels_last": ("layers", "use_channels_last"),
    "fp32": ("layers", "use_fp32"),
    "tf32": ("process", "use_tf32"),
    "bf16": ("layers", "use_bf16"),
    "fp16": ("layers", "use_fp16"),
    "int8": ("layers", "use_int8"),
    "compile": ("compiling", "use_compile"),
    "onnxruntime": ("runtimes", "use_onnxruntime"),
    "openvino": ("runtimes", "use_openvino"),
    "cuda_graphs": ("cuda_graphs", "use_cuda_graphs"),
}
_DEVICES = {"cpu": "the CPU", "cuda": "a GPU"}


def require_the_means(tuning: Tuning, device: str) -> None:
    """This needs no policy, so it can be known before one is loaded."""
    for name in tuning.speedups:
        speedup = SPEEDUPS[name]
        if device.partition(":")[0] not in speedup.devices:
            raise _refusal(name, f"it is for {_DEVICES[speedup.devices[0]]}")
        missing = [package for package in speedup.packages if importlib.util.find_spec(package) is None]
        if missing:
            install_line = f"{sys.executable} -m pip install {' '.join(missing)}"
            raise _refusal(name, f"the policy's environment lacks a package. Install it with: {install_line}")


def apply_speedups(loaded: Loaded, tuning: Tuning) -> dict[str, Effect]:
    """A fault in the first request is the policy's own. Any later one is put down to the speed-up being applied."""
    effects = {}
    with _generators_restored():
        subject = Subject(loaded, tuning)
        for name in tuning.speedups:
            try:
                if SPEEDUPS[name].needs_torch:
                    subject.require_torch()
                effects[name] = function_for(name)(subject)
                subject.run_request()
            except UnsuitableError as error:
                raise _refusal(name, str(error)) from None
            except Exception as error:
                raise _refusal(name, f"with it the policy fails ({in_few_words(error)})") from error
        loaded.reset()
    return effects


def describe_effects(effects: dict[str, Effect]) -> tuple[AppliedSpeedup, ...]:
    return tuple(
        AppliedSpeedup(
            name=name, parts=list(effect.parts), time_share=effect.time_share, plain_calls=effect.count_plain_calls()
        )
        for name, effect in effects.items()
    )


def function_for(name: str) -> Callable[[Subject], Effect]:
    file, function = _FUNCTIONS[name]
    return getattr(importlib.import_module(f"{__package__}.{file}"), function)  # type: ignore[no-any-return]


def _refusal(name: str, reason: str) -> SpeedupError:
    return SpeedupError(message("The speed-up {name} cannot be used: {reason}.", name=name, reason=reason), name)


@contextmanager
def _generators_restored() -> Iterator[None]:
    """A policy that seeds itself then draws the same noise as without the extra requests."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        torch = sys.modules.get("torch")
        if torch:
            stack.enter_context(torch.random.fork_rng([0] if torch.cuda.is_initialized() else []))
        yield
