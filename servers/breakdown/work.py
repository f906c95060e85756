"""Counts a request's arithmetic and traffic, and the least time that they need on this device."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from operator import add, sub
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vlaprof.protocols.breakdown import DeviceLimits, Part
from vlaprof.protocols.protocol import precision_name
from vlaprof.servers.breakdown import formulas, rates
from vlaprof.servers.breakdown.calls import Call
from vlaprof.servers.breakdown.parts import main_calls

_RATED_DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_FP32_CONVOLUTIONS = "fp32 convolutions"


@dataclass(frozen=True)
class Work:
    flops: float = 0.0
    traffic_bytes: float = 0.0
    operators: int = 0
    compute_s: float = 0.0
    """The time that the FLOPs need at the device's highest rate."""
    fp32_flops: float = 0.0

    def __add__(self, other: "Work") -> "Work":
        return Work(*map(add, self._values(), other._values()))

    def __sub__(self, other: "Work") -> "Work":
        return Work(*map(sub, self._values(), other._values()))

    def _values(self) -> list[Any]:
        return list(vars(self).values())


class WorkCounter(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, device: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.uncounted: set[str] = set()
        """The operators whose formula failed, and those that hide other operators."""
        self._device = torch.device(device)
        self._total = Work()
        self._flops_per_s: dict[str, float] = {}
        self._bytes_per_s = rates.bytes_per_s(self._device)
        self._launch_s = rates.launch_s(self._device)

    def reading(self) -> Work:
        return self._total

    def limits(self) -> DeviceLimits:
        return DeviceLimits(
            flops_per_s=self._flops_per_s, bytes_per_s=self._bytes_per_s, launch_us=self._launch_s * 1e6
        )

    def lower_bound_ms(self, work: Work) -> float:
        return 1e3 * max(work.compute_s, work.traffic_bytes / self._bytes_per_s)

    def with_work(self, part: Part, work: Work, scale: float) -> Part:
        if not work.flops:
            return part
        needed_s = {
            "compute": work.compute_s,
            "memory": work.traffic_bytes / self._bytes_per_s,
            "launch": work.operators * self._launch_s,
        }
        bound = max(needed_s, key=lambda name: needed_s[name])
        if 1e3 * needed_s[bound] <= 0.05 * part.ms * scale:
            bound = "other"
        return part.changed(
            flops=work.flops,
            fp32_share=work.fp32_flops / work.flops,
            bytes=work.traffic_bytes,
            operators=work.operators,
            bound=bound,
            # Weights that stay in a cache are read faster than the bandwidth.
            lower_bound_ms=min(part.ms * scale, self.lower_bound_ms(work)),
        )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.HigherOrderOperator):
            self.uncounted.add(func.__name__)
            return func(*args, **kwargs)
        has_formula = formulas.has_formula(func)
        # In inference mode, operators such as `linear` arrive before they are split into those with a formula.
        if not has_formula and func.namespace == "aten":
            with self:
                result = func.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        result = func(*args, **kwargs)
        if not func.is_view:
            self._total += Work(operators=1)
        if has_formula:
            try:
                self._total += self._work_of(func, args, kwargs, result)
            # A formula may refuse its shapes, a sparse tensor has no storage, and a trial may not fit in memory.
            except Exception:
                self.uncounted.add(str(func.overloadpacket))
        return result

    def _work_of(self, operator: Any, arguments: Any, keywords: Any, result: Any) -> Work:
        tensors = [each for each in tree_leaves((arguments, keywords, result)) if isinstance(each, torch.Tensor)]
        if tensors[0].device.type != self._device.type:
            return Work()
        flops = formulas.count_flops(operator, arguments, keywords, result)
        dtype = tensors[0].dtype
        compute_s = 0.0
        # Another dtype's rate would make the bound too high for fp8 and integers, so only their traffic bounds them.
        if dtype in _RATED_DTYPES:
            compute_s = flops / self._best_flops_per_s(operator, dtype)
        return Work(
            flops=flops,
            traffic_bytes=sum(_stored_bytes(tensor) for tensor in tensors),
            compute_s=compute_s,
            fp32_flops=flops if dtype == torch.float32 else 0,
        )

    def _best_flops_per_s(self, operator: Any, dtype: torch.dtype) -> float:
        name = precision_name(str(dtype))
        if name not in self._flops_per_s:
            self._flops_per_s[name] = rates.product_flops_per_s(self._device, dtype)
        if dtype != torch.float32 or not formulas.is_convolution(operator):
            return self._flops_per_s[name]
        if _FP32_CONVOLUTIONS not in self._flops_per_s:
            # A convolution can always be done as a matrix product.
            measured = rates.fp32_convolution_flops_per_s(self._device)
            self._flops_per_s[_FP32_CONVOLUTIONS] = max(measured, self._flops_per_s[name])
        return self._flops_per_s[_FP32_CONVOLUTIONS]


@dataclass(frozen=True)
class CountedRequest:
    counter: WorkCounter
    request: Call
    """Its calls' readings are `Work`."""

    def has_flops(self) -> bool:
        return bool(self.request.end.flops)

    def limits(self) -> DeviceLimits:
        return self.counter.limits()

    def with_bounds(
        self, parts: Mapping[str, Part], wrappers: Collection[str], scale: float
    ) -> tuple[dict[str, Part], float]:
        """Returns the parts with their work and bounds, and the lower bound of the whole request in milliseconds.

        The parts' times will be shown multiplied by `scale`, so that is what the bounds are held against.
        """
        bounded = {}
        outside_parts = self.request.end
        for path, part in parts.items():
            work = Work()
            for call in main_calls(self.request, wrappers):
                if call.path == path:
                    work += call.end - call.start
            bounded[path] = self.counter.with_work(part, work, scale)
            outside_parts -= work
        in_parts_ms = sum(part.lower_bound_ms or 0 for part in bounded.values())
        return bounded, in_parts_ms + self.counter.lower_bound_ms(outside_parts)


def _stored_bytes(tensor: torch.Tensor) -> int:
    """An expanded tensor has more elements than it stores."""
    return min(tensor.numel() * tensor.element_size(), tensor.untyped_storage().nbytes())
