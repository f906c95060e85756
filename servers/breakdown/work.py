"""Counts a request's arithmetic and traffic with torch's FLOP formulas, and measures what the device can do."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from vlaprof.protocols.breakdown import DeviceLimits, Part
from vlaprof.protocols.protocol import precision_name
from vlaprof.servers.breakdown.calls import Call
from vlaprof.servers.breakdown.parts import main_calls

# This is larger than any cache.
_STREAMED_BYTES = 256 * 2**20
_TRIAL_S = 0.2
_LAUNCHES_PER_TRIAL = 200
# A CPU that is slower than this emulates the dtype, and would need minutes for a larger matrix.
_EMULATED_FLOPS_PER_S = 5e9


@dataclass(frozen=True)
class Work:
    flops: float = 0.0
    traffic_bytes: float = 0.0
    operators: int = 0
    compute_s: float = 0.0
    """The time that the FLOPs need at the device's highest rate."""

    def __add__(self, other: "Work") -> "Work":
        return Work(
            self.flops + other.flops,
            self.traffic_bytes + other.traffic_bytes,
            self.operators + other.operators,
            self.compute_s + other.compute_s,
        )

    def __sub__(self, other: "Work") -> "Work":
        return Work(
            self.flops - other.flops,
            self.traffic_bytes - other.traffic_bytes,
            self.operators - other.operators,
            self.compute_s - other.compute_s,
        )


class WorkCounter(TorchDispatchMode):
    def __init__(self, device: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device = torch.device(device)
        self._total = Work()
        self._flops_per_s: dict[torch.dtype, float] = {}
        self._bytes_per_s = _measure_bytes_per_s(self._device)
        self._launch_s = _measure_launch_s(self._device)

    def reading(self) -> Work:
        return self._total

    def limits(self) -> DeviceLimits:
        rates = {precision_name(str(dtype)): rate for dtype, rate in self._flops_per_s.items()}
        return DeviceLimits(flops_per_s=rates, bytes_per_s=self._bytes_per_s, launch_us=self._launch_s * 1e6)

    def lower_bound_ms(self, work: Work) -> float:
        return 1e3 * max(work.compute_s, work.traffic_bytes / self._bytes_per_s)

    def with_work(self, part: Part, work: Work) -> Part:
        if not work.flops:
            return part
        needed_s = {
            "compute": work.compute_s,
            "memory": work.traffic_bytes / self._bytes_per_s,
            "launch": work.operators * self._launch_s,
        }
        bound = max(needed_s, key=lambda name: needed_s[name])
        if 1e3 * needed_s[bound] <= 0.05 * part.ms:
            bound = "other"
        return part.changed(
            flops=work.flops,
            bytes=work.traffic_bytes,
            operators=work.operators,
            bound=bound,
            # Weights that stay in a cache are read faster than the bandwidth.
            lower_bound_ms=min(part.ms, self.lower_bound_ms(work)),
        )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        formula = _FORMULAS.get(func.overloadpacket)
        # In inference mode, operators such as `linear` arrive before they are split into those with a formula.
        if formula is None and func.namespace == "aten":
            with self:
                result = func.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        result = func(*args, **kwargs)
        if not func.is_view:
            self._total += Work(operators=1)
        tensors = [each for each in tree_leaves((args, kwargs, result)) if isinstance(each, torch.Tensor)]
        if formula and tensors[0].device.type == self._device.type:
            flops = formula(*args, **kwargs, out_val=result)
            self._total += Work(
                flops=flops,
                traffic_bytes=sum(_stored_bytes(tensor) for tensor in tensors),
                compute_s=flops / self._flops_per_s_in(tensors[0].dtype),
            )
        return result

    def _flops_per_s_in(self, dtype: torch.dtype) -> float:
        if dtype not in (torch.float64, torch.float32, torch.float16):
            dtype = torch.bfloat16
        if dtype not in self._flops_per_s:
            self._flops_per_s[dtype] = _measure_flops_per_s(self._device, dtype)
        return self._flops_per_s[dtype]


@dataclass(frozen=True)
class CountedRequest:
    counter: WorkCounter
    request: Call
    """Its calls' readings are `Work`."""

    def has_flops(self) -> bool:
        return bool(self.request.end.flops)

    def limits(self) -> DeviceLimits:
        return self.counter.limits()

    def with_bounds(self, parts: Mapping[str, Part], wrappers: Collection[str]) -> tuple[dict[str, Part], float]:
        """Returns the parts with their work and bounds, and the lower bound of the whole request in milliseconds."""
        bounded = {}
        outside_parts = self.request.end
        for path, part in parts.items():
            work = Work()
            for call in main_calls(self.request, wrappers):
                if call.path == path:
                    work += call.end - call.start
            bounded[path] = self.counter.with_work(part, work)
            outside_parts -= work
        in_parts_ms = sum(part.lower_bound_ms or 0 for part in bounded.values())
        return bounded, in_parts_ms + self.counter.lower_bound_ms(outside_parts)


def _stored_bytes(tensor: torch.Tensor) -> int:
    """An expanded tensor has more elements than it stores."""
    return min(tensor.numel() * tensor.element_size(), tensor.untyped_storage().nbytes())


def _measure_flops_per_s(device: torch.device, dtype: torch.dtype) -> float:
    sides = (4096,) if device.type == "cuda" else (256, 1024)
    rates = []
    for side in sides:
        matrix = torch.full((side, side), 0.5, dtype=dtype, device=device)
        rate = 2 * side**3 / _fastest_s(device, partial(torch.matmul, matrix, matrix))
        rates.append(rate)
        if rate < _EMULATED_FLOPS_PER_S:
            break
    return max(rates)


def _measure_bytes_per_s(device: torch.device) -> float:
    values = torch.ones(_STREAMED_BYTES // 4, device=device)
    return _STREAMED_BYTES / _fastest_s(device, values.sum)


def _measure_launch_s(device: torch.device) -> float:
    layer = torch.nn.Linear(8, 8, device=device)
    row = torch.ones(1, 8, device=device)
    return _fastest_s(device, lambda: [layer(row) for _ in range(_LAUNCHES_PER_TRIAL)]) / _LAUNCHES_PER_TRIAL


def _fastest_s(device: torch.device, trial: Callable[[], object]) -> float:
    times_s: list[float] = []
    while len(times_s) < 3 or sum(times_s) < _TRIAL_S:
        _wait_for(device)
        started_s = time.perf_counter()
        trial()
        _wait_for(device)
        times_s.append(time.perf_counter() - started_s)
    return min(times_s)


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()


def _attention_flops(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any, **__: Any) -> int:
    """Torch has no formula for the CPU's kernel."""
    return 2 * query.shape[:-1].numel() * key.shape[-2] * (query.shape[-1] + value.shape[-1])


_FORMULAS = {**flop_registry, torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}
