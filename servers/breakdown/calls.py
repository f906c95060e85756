"""Records the calls of one request as a tree, against any meter: a clock, CUDA events, or a count of FLOPs."""

import functools
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

from vlaprof.servers.breakdown.naming import attributes_of
from vlaprof.servers.breakdown.sites import Site


@dataclass(slots=True)
class Call:
    """`start` and `end` are the meter's readings."""

    path: str
    kind: str
    start: Any
    end: Any = None
    children: list["Call"] = field(default_factory=list)

    def walk(self) -> Iterator["Call"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Recorder:
    """Only the server's own thread is recorded. Another's work shows as time in whichever part waits for it."""

    def __init__(self, sites: Sequence[Site], meter: Callable[[], Any], *, label_trace: bool = False) -> None:
        self._sites = sites
        self._meter = meter
        self._label_trace = label_trace
        self._thread = threading.get_ident()
        self._open_calls: list[Call] = []

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            for site in self._sites:
                stack.enter_context(self._wrapping(site))
            profiler = sys.modules.get("torch.autograd.profiler")
            if profiler and not self._label_trace:
                stack.enter_context(self._recording_spans(profiler.record_function))
            yield

    @contextmanager
    def request(self) -> Iterator[Call]:
        root = Call("", "request", self._meter())
        self._open_calls = [root]
        try:
            yield root
        finally:
            self._leave(root)

    def _enter(self, path: str, kind: str) -> Call | None:
        if not self._open_calls or threading.get_ident() != self._thread:
            return None
        parent = self._open_calls[-1]
        # A part that calls itself, as through an alias, is one call.
        if parent.path == path:
            return None
        call = Call(path, kind, self._meter())
        parent.children.append(call)
        self._open_calls.append(call)
        return call

    def _leave(self, call: Call | None) -> None:
        if call is None or call.end is not None:
            return
        end = self._meter()
        # A span that was left open ends with the part that opened it.
        while call.end is None:
            self._open_calls.pop().end = end

    @contextmanager
    def _wrapping(self, site: Site) -> Iterator[None]:
        """The wrapper goes straight into the object's `__dict__`, so that no `__setattr__` of the policy's runs."""
        attributes = attributes_of(site.holder)
        was_set = site.attribute in attributes
        original = attributes.get(site.attribute)
        attributes[site.attribute] = self._wrapped(getattr(site.holder, site.attribute), site)
        try:
            yield
        finally:
            if was_set:
                attributes[site.attribute] = original
            else:
                attributes.pop(site.attribute, None)

    def _wrapped(self, function: Callable[..., Any], site: Site) -> Callable[..., Any]:
        torch = sys.modules.get("torch")
        label = torch.profiler.record_function if torch and self._label_trace else nullcontext

        @functools.wraps(function, updated=())
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            call = self._enter(site.path, site.kind)
            try:
                with label(site.path):
                    return function(*arguments, **keywords)
            finally:
                self._leave(call)

        return wrapper

    @contextmanager
    def _recording_spans(self, span_class: Any) -> Iterator[None]:
        """A span is a `record_function` block in the user's code. Those that torch opens itself are left out."""
        original_enter = span_class.__enter__
        original_exit = span_class.__exit__
        calls_by_span: dict[int, list[Call | None]] = defaultdict(list)

        def enter_span(span: Any) -> Any:
            calling_module = sys._getframe(1).f_globals.get("__name__", "")
            call = None
            if not calling_module.startswith("torch."):
                call = self._enter(str(span.name), "span")
            calls_by_span[id(span)].append(call)
            return original_enter(span)

        def exit_span(span: Any, *error: Any) -> Any:
            calls = calls_by_span[id(span)]
            if calls:
                self._leave(calls.pop())
            return original_exit(span, *error)

        with patch.multiple(span_class, __enter__=enter_span, __exit__=exit_span):
            yield
