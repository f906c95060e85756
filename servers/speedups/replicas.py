"""Stands in for a part with copies that were each made for inputs of one shape, as exports and CUDA graphs are."""

import random
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlaprof.servers.speedups.arguments import Values
from vlaprof.servers.speedups.hidden_inputs import HiddenInputs
from vlaprof.servers.speedups.observing import Function, Observed
from vlaprof.servers.speedups.parts import in_few_words, refuse_what_varies
from vlaprof.servers.speedups.subject import UnsuitableError

# This catches a conversion that is wrong. Whether rounding moves the actions too far is for their own test to say.
_MOST_RELATIVE_ERROR = 0.1

Replica = Callable[[Sequence[Tensor]], Sequence[Tensor] | None]
"""From a part's input tensors to its output tensors. It gives None for inputs that it turns out not to suit."""


@dataclass(frozen=True)
class Example:
    """One call of a part, with all but the tensors fixed."""

    module: Any
    function: Callable[..., list[Tensor]]
    inputs: list[Tensor]
    outputs: list[Tensor]


@dataclass(frozen=True)
class _Converted:
    replica: Replica
    result: Values


class Replicas:
    def __init__(self, part: Observed, convert: Callable[[Example], Replica], most: int) -> None:
        refuse_what_varies(part)
        if part.foreign_type:
            raise UnsuitableError(f"it takes or returns a {part.foreign_type}")
        if len(part.signatures) > most // 2:
            raise UnsuitableError(f"one request calls it in {len(part.signatures)} different ways")
        self.plain_calls = 0
        self._part = part
        self._convert = convert
        self._conversions_left = most
        self._by_signature: dict[Hashable, _Converted] = {}
        self._hidden_inputs = HiddenInputs(part.site.holder)
        self._kept: list[object] = []
        self._calls = 0

    def __call__(self, original: Function, /, *arguments: Any, **keywords: Any) -> Any:
        self._calls += 1
        inputs = Values.of((arguments, keywords))
        signature = (inputs.signature(), self._hidden_inputs.key())
        converted = self._by_signature.get(signature)
        if converted is None and self._conversions_left > 0:
            self._conversions_left -= 1
            self._kept.append(self._hidden_inputs.members)
            converted = self._try_to_convert(original, inputs, signature)
        outputs = converted.replica(inputs.tensors()) if converted else None
        if converted is None or outputs is None:
            self.plain_calls += 1
            if self.plain_calls == 1:
                print(f"{self._part.site.path} was given inputs that it is not converted for, and ran as it was.")
            return original(*arguments, **keywords)
        return converted.result.with_tensors(outputs)

    def _try_to_convert(self, original: Function, inputs: Values, signature: Hashable) -> _Converted | None:
        """After the first request a failure must not stop a robot, so the part then runs as it was."""
        if self._calls > self._part.calls:
            print(f"{self._part.site.path} is converted again, because its inputs' shapes or its attributes are new.")
        try:
            self._by_signature[signature] = _converted(self._part, original, inputs, self._convert)
        except Exception as error:
            if self._calls <= self._part.calls:
                raise
            print(f"{self._part.site.path} could not be converted for new inputs: {in_few_words(error)}")
            self._conversions_left = 0
        return self._by_signature.get(signature)


def _converted(part: Observed, original: Function, inputs: Values, convert: Callable[[Example], Replica]) -> _Converted:
    def call(tensors: Sequence[Tensor]) -> Values:
        arguments, keywords = inputs.with_tensors(tensors)
        result = original(*arguments, **keywords)
        if Values.of((arguments, keywords)).structure != inputs.structure:
            raise UnsuitableError("it changes its arguments")
        return Values.of(result)

    def function(*tensors: Tensor) -> list[Tensor]:
        return call(tensors).tensors()

    copies = [tensor.clone() for tensor in inputs.tensors()]
    if not copies:
        raise UnsuitableError("it takes no tensor")
    gpus = [0] if copies[0].is_cuda else []
    draws_before = _state_of_the_cpus_generators()
    with torch.random.fork_rng(gpus):
        result = call(copies)
        if _state_of_the_cpus_generators() != draws_before:
            raise UnsuitableError("it draws random numbers on the CPU")
    if not result.tensors():
        raise UnsuitableError("it returns no tensor")
    if not all(are_close(copy, tensor, 0) for copy, tensor in zip(copies, inputs.tensors(), strict=True)):
        raise UnsuitableError("it changes its arguments")
    with torch.random.fork_rng(gpus):
        replica = convert(Example(part.site.holder, function, copies, result.tensors()))
    with torch.random.fork_rng(gpus):
        require_the_same(replica(copies), result.tensors())
    return _Converted(replica, Values.of(result.with_tensors([torch.empty(0) for _ in result.tensors()])))


def require_the_same(outputs: Sequence[Tensor] | None, expected: Sequence[Tensor]) -> None:
    if outputs is None:
        raise UnsuitableError("its Python code reads values that depend on its inputs")
    for output, truth in zip(outputs, expected, strict=True):
        if not are_close(output, truth, _MOST_RELATIVE_ERROR):
            raise UnsuitableError("the converted part gave other results than the original")


def are_close(tensor: Tensor, truth: Tensor, relative_error: float) -> bool:
    if tensor.shape != truth.shape:
        return False
    if not truth.is_floating_point():
        return torch.equal(tensor, truth)
    # An attention mask holds infinities, or the least number that there is.
    values, true_values = (each.double().nan_to_num().clamp(-1e30, 1e30) for each in (tensor, truth))
    return bool((values - true_values).norm() <= relative_error * true_values.norm())


def _state_of_the_cpus_generators() -> tuple[object, ...]:
    _, numpy_keys, *numpy_rest = np.random.get_state()
    return random.getstate(), np.asarray(numpy_keys).tobytes(), numpy_rest, torch.get_rng_state().tolist()
