"""Takes out of a part what a CUDA graph cannot hold: copies from the host, and reads by it.

Policies make small constants in every call, and look at masks and counters that are always the same. One call is
watched. The graph then uses the constants of that call, and checks in each replay that what was read is still so.
"""

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from vlaprof.servers.speedups.arguments import Values
from vlaprof.servers.speedups.subject import UnsuitableError

_READS = (Tensor.item, Tensor.tolist, Tensor.__bool__, Tensor.__int__, Tensor.__float__, Tensor.__index__)
_UPLOADS = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.to, Tensor.cuda)
_INDEXING = (Tensor.__getitem__, Tensor.__setitem__)


class HostTraffic(TorchFunctionMode):
    def __init__(self, device_type: str) -> None:
        super().__init__()
        self._device_type = device_type
        self._is_learning = False
        self._learnt: dict[Hashable, Any] = {}
        self._visits: Counter[Hashable] = Counter()
        self._place: Hashable = None
        self._checks: list[Tensor] = []

    @contextmanager
    def learning(self) -> Iterator[None]:
        self._is_learning = True
        try:
            with self.repeating():
                yield
        finally:
            self._is_learning = False

    @contextmanager
    def repeating(self) -> Iterator[None]:
        self._visits.clear()
        self._checks = []
        with self:
            yield

    def assumptions_hold(self) -> Tensor | None:
        """A truth value on the device, for the latest call. None if nothing was assumed."""
        return torch.stack(self._checks).all() if self._checks else None

    def __torch_function__(
        self, function: Any, types: Any, arguments: tuple[Any, ...] = (), keywords: dict[str, Any] | None = None
    ) -> Any:
        keywords = keywords or {}
        # Each is known by its place in the code, so that a call which takes another path gets none of the wrong ones.
        caller = sys._getframe(1)
        self._place = (caller.f_code, caller.f_lineno, function)
        if function in _READS and self._is_on_the_device(arguments[0]):
            return function(self._assumed(arguments[0]))
        if function in _UPLOADS and arguments and not self._has_any_on_the_device(arguments[0]):
            return self._uploaded(lambda: function(*arguments, **keywords))
        if function in _INDEXING and self._is_on_the_device(arguments[0]):
            tensor, index, *value = arguments
            return function(tensor, self._as_positions(index, tensor), *(self._beside(each, tensor) for each in value))
        return function(*arguments, **keywords)

    def _as_before(self, make: Callable[[], Any]) -> Any:
        self._visits[self._place] += 1
        key = (self._place, self._visits[self._place])
        if self._is_learning:
            self._learnt[key] = make()
        if key not in self._learnt:
            raise UnsuitableError("it does not do the same in every call")
        return self._learnt[key]

    def _assumed(self, tensor: Tensor) -> Tensor:
        """Returns its value on the CPU."""
        on_the_device, on_the_cpu = self._as_before(lambda: (tensor.clone(), tensor.to("cpu", copy=True)))
        self._checks.append((tensor == on_the_device).all())
        return on_the_cpu  # type: ignore[no-any-return]

    def _uploaded(self, upload: Callable[[], Tensor]) -> Tensor:
        def constant_if_on_the_device() -> Tensor | None:
            result = upload()
            return result.clone() if self._is_on_the_device(result) else None

        constant = self._as_before(constant_if_on_the_device)
        # The part may write into it.
        return upload() if constant is None else constant.clone()

    def _as_positions(self, index: Any, indexed: Tensor) -> tuple[Any, ...]:
        """Indexing by a mask reads how many it selects, and indexing by a list uploads it."""
        positions: list[Any] = []
        for item in index if isinstance(index, tuple) else (index,):
            if self._is_on_the_device(item) and item.dtype == torch.bool and item.ndim > 0:
                positions += self._selected_by(item)
            elif isinstance(item, Tensor) and item.ndim == 0:
                positions.append(self._assumed(item) if self._is_on_the_device(item) else item)
            else:
                positions.append(self._listed_on_the_device(item, indexed))
        return tuple(positions)

    def _selected_by(self, mask: Tensor) -> tuple[Tensor, ...]:
        self._assumed(mask)
        return self._as_before(lambda: mask.nonzero(as_tuple=True))  # type: ignore[no-any-return]

    def _listed_on_the_device(self, item: Any, indexed: Tensor) -> Any:
        is_a_list_of_numbers = isinstance(item, list) and item and all(type(each) is int for each in item)
        is_on_the_host = isinstance(item, Tensor) and not self._is_on_the_device(item) and item.dtype != torch.bool
        if is_a_list_of_numbers or is_on_the_host:
            return self._as_before(lambda: torch.as_tensor(item, device=indexed.device))
        return item

    def _beside(self, value: Any, tensor: Tensor) -> Any:
        """A number that is assigned through an index is uploaded too."""
        if isinstance(value, bool | int | float):
            return torch.full((), value, dtype=tensor.dtype, device=tensor.device)
        return value

    def _is_on_the_device(self, thing: Any) -> bool:
        return isinstance(thing, Tensor) and thing.device.type == self._device_type

    def _has_any_on_the_device(self, nested: Any) -> bool:
        return any(self._is_on_the_device(tensor) for tensor in Values.of(nested).tensors())
