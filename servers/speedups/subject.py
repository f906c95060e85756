"""A loaded policy as a speed-up sees it, and what a speed-up gives back."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from vlaprof.protocols.speedups import Tuning
from vlaprof.servers.breakdown.naming import Names, is_module
from vlaprof.servers.breakdown.sites import Site, SiteFinder
from vlaprof.servers.speedups.observing import Observed, observe


class UnsuitableError(Exception):
    """A speed-up cannot be applied to this policy or part. Its text is the reason, as the end of a sentence."""


@dataclass(frozen=True)
class Effect:
    parts: Sequence[str] = ()
    time_share: float | None = None
    count_plain_calls: Callable[[], int] = lambda: 0


@dataclass(frozen=True)
class Loaded:
    policy: object
    device: str
    answer: Callable[[], object]
    """Runs all three stages, on the same observation each time."""
    reset: Callable[[], None]
    instruction: str = ""
    """That observation's."""


class Subject:
    def __init__(self, loaded: Loaded, tuning: Tuning) -> None:
        self.tuning = tuning
        self.device_type = loaded.device.partition(":")[0]
        self._loaded = loaded
        self._names = Names(loaded.policy)
        self._finder = SiteFinder(self._names)
        with self._finder.watching_calls():
            loaded.answer()

    @cached_property
    def sites(self) -> list[Site]:
        """The modules that a request calls, and their methods."""
        return [site for site in self._finder.sites() if is_module(site.holder)]

    def require_torch(self) -> None:
        if "torch" not in sys.modules:
            raise UnsuitableError("the policy does not use torch")
        if not self.sites:
            raise UnsuitableError("a request calls no torch module on the server's own thread")

    def is_compiled_already(self, site: Site) -> bool:
        return site.path in self._finder.compiled_paths

    def modules(self) -> list[Any]:
        """Those that a request calls, with all that are inside them."""
        found = {id(module): module for site in self.sites for module in _inside(site.holder)}
        return list(found.values())

    def has_weights_of(self, *dtypes: Any) -> bool:
        return any(weight.dtype in dtypes for module in self.modules() for weight in module.parameters(recurse=False))

    def outermost_paths(self, modules: Sequence[Any]) -> list[str]:
        """Names the top-level modules in which those lie."""
        wanted = {id(module) for module in modules}
        paths = []
        for named in self._names.modules():
            own = {id(module) for module in _inside(named.thing)}
            if own & wanted:
                paths.append(named.path or type(named.thing).__name__)
                wanted -= own
        return paths

    def run_request(self) -> None:
        self._loaded.reset()
        self._loaded.answer()

    def observe(self) -> Observed:
        """One more request, of the policy as the speed-ups so far have left it."""
        self._loaded.reset()
        request = observe(self.sites, self._loaded.answer, self._loaded.instruction)
        if not request.children:
            raise UnsuitableError("a second request called no torch module. Give the policy a reset() that empties it")
        return request


def _inside(module: Any) -> list[Any]:
    return list(module.modules())
