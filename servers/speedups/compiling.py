"""torch.compile, part by part."""

from typing import Any

import torch
import torch._dynamo
import torch._inductor.config
from torch.overrides import wrap_torch_function

from vlaprof.servers.speedups.observing import Function, Observed
from vlaprof.servers.speedups.parts import refuse_a_loop, refuse_what_varies, replace_parts
from vlaprof.servers.speedups.subject import Effect, Subject, UnsuitableError

# Layers of one class share torch's count, and past it they would quietly run uncompiled.
_MOST_COMPILATIONS = 256


class _Inductor:
    """torch's own backend, with a count. torch.compile can skip a function without a word."""

    def __init__(self) -> None:
        self.graphs = 0

    def __call__(self, graph: Any, inputs: Any) -> Any:
        compiled = torch._dynamo.lookup_backend("inductor")(graph, inputs)
        self.graphs += 1
        return compiled


class _Compiled:
    plain_calls = 0

    def __init__(self, backend: _Inductor) -> None:
        self._backend = backend
        self._function: Function | None = None

    def __call__(self, original: Function, /, *arguments: Any, **keywords: Any) -> Any:
        if self._function is None:
            compiled = torch.compile(original, backend=self._backend)
            # As a single torch function it stays compiled while a CUDA graph around it is being recorded.
            placeholder = (torch.empty(0),)
            self._function = wrap_torch_function(lambda *_, **__: placeholder)(compiled)
        return self._function(*arguments, **keywords)


def use_compile(subject: Subject) -> Effect:
    torch._dynamo.config.cache_size_limit = _MOST_COMPILATIONS
    # Its own generator would draw other noise than the policy does.
    torch._inductor.config.fallback_random = True
    # With the weights taken as constants, they are packed once for the CPU's kernels.
    torch._inductor.config.freezing = subject.device_type == "cpu"
    backend = _Inductor()

    def replace(part: Observed) -> _Compiled:
        if subject.is_compiled_already(part.site):
            raise UnsuitableError("the policy has compiled it already")
        refuse_what_varies(part)
        refuse_a_loop(part)
        return _Compiled(backend)

    effect = replace_parts(subject, replace)
    if backend.graphs == 0:
        raise UnsuitableError("torch.compile found nothing to compile. Is TORCHDYNAMO_DISABLE set?")
    return effect
