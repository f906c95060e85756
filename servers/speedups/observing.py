"""Watches one request, to learn which parts call which, what they are given, and how long they take."""

import functools
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from vlaprof.servers.breakdown.naming import attributes_of
from vlaprof.servers.breakdown.sites import Site
from vlaprof.servers.runtime import started_torch_cuda
from vlaprof.servers.speedups.arguments import Values
from vlaprof.servers.speedups.hidden_inputs import HiddenInputs

Function = Callable[..., Any]


@dataclass(eq=False)
class Observed:
    """All the calls of one part in a request. The request itself has no site."""

    site: Any
    time_s: float = 0
    calls: int = 0
    signatures: set[Hashable] = field(default_factory=set)
    foreign_type: str | None = None
    """The type of something that it took or returned which is neither a tensor nor a plain value."""
    output_dtypes: set[Any] = field(default_factory=set)
    takes_the_instruction: bool = False
    keeps_state: bool = False
    children: list["Observed"] = field(default_factory=list)

    def descendants(self) -> Iterator["Observed"]:
        seen = {self}
        waiting = list(self.children)
        while waiting:
            part = waiting.pop()
            if part not in seen:
                seen.add(part)
                waiting += part.children
                yield part


def wrap(site: Site, call: Function) -> Callable[[], None]:
    """From now on the site calls `call(original, *arguments, **keywords)`. Returns a function that undoes this."""
    attributes = attributes_of(site.holder)
    had_its_own = site.attribute in attributes
    original = getattr(site.holder, site.attribute)

    @functools.wraps(original, assigned=("__name__", "__doc__"), updated=())
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return call(original, *arguments, **keywords)

    def undo() -> None:
        if had_its_own:
            attributes[site.attribute] = original
        else:
            del attributes[site.attribute]

    attributes[site.attribute] = wrapper
    return undo


def observe(sites: Sequence[Site], run_request: Callable[[], object], instruction: str) -> Observed:
    request = Observed(site=None)
    open_parts = [request]
    thread = threading.get_ident()

    def watch(part: Observed, original: Function, /, *arguments: Any, **keywords: Any) -> Any:
        if threading.get_ident() != thread or part in open_parts:
            return original(*arguments, **keywords)
        if part not in open_parts[-1].children:
            open_parts[-1].children.append(part)
        inputs = Values.of((arguments, keywords))
        open_parts.append(part)
        started_s = _now_s()
        try:
            result = original(*arguments, **keywords)
        finally:
            open_parts.pop()
        part.time_s += _now_s() - started_s
        part.calls += 1
        if instruction and any(isinstance(leaf, str) and instruction in leaf for leaf in inputs.leaves):
            part.takes_the_instruction = True
        outputs = Values.of(result)
        part.output_dtypes.update(tensor.dtype for tensor in outputs.tensors())
        part.foreign_type = part.foreign_type or inputs.foreign_type() or outputs.foreign_type()
        if part.foreign_type is None:
            part.signatures.add(inputs.signature())
        return result

    hidden_inputs = {id(site.holder): HiddenInputs(site.holder) for site in sites}
    keys_before = {holder_id: each.key() for holder_id, each in hidden_inputs.items()}
    parts = [Observed(site) for site in sites]
    with ExitStack() as stack:
        for part in parts:
            stack.callback(wrap(part.site, functools.partial(watch, part)))
        started_s = _now_s()
        run_request()
        request.time_s = _now_s() - started_s
    changed_ids = {holder_id for holder_id, each in hidden_inputs.items() if each.key() != keys_before[holder_id]}
    for part in parts:
        part.keeps_state = id(part.site.holder) in changed_ids
    return request


def _now_s() -> float:
    cuda = started_torch_cuda()
    if cuda:
        cuda.synchronize()
    return time.perf_counter()
