"""The policy's parameters and buffers, and the rest of its memory."""

import mmap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from vlaprof.protocols.breakdown import MemoryShare
from vlaprof.protocols.control import AllocatorStats
from vlaprof.protocols.protocol import precision_name
from vlaprof.servers import runtime
from vlaprof.servers.breakdown.naming import Names, parent_path, path_prefixes

_MOST_PARTS = 6
# A part with more than this share of the parameters is shown as its children.
_DOMINANT_SHARE = 0.7

_Kind = Literal["parameters", "buffers"]


@dataclass(frozen=True)
class _Tensor:
    kind: _Kind
    module_path: str
    dtype: str
    device_type: str
    size_bytes: int


class Tensors:
    def __init__(self, names: Names, device: str) -> None:
        tensors = list(_distinct_tensors(names))
        device_type = device.partition(":")[0]
        self._on_device = [tensor for tensor in tensors if tensor.device_type == device_type]
        self.parameter_bytes: Counter[str] = Counter()
        """The size of the parameters under each path."""
        for tensor in tensors:
            if tensor.kind == "parameters":
                for path in path_prefixes(tensor.module_path):
                    self.parameter_bytes[path] += tensor.size_bytes

    def shares(self) -> list[MemoryShare]:
        parts = self._largest_parts()
        sizes: Counter[tuple[_Kind, str | None, str]] = Counter()
        for tensor in self._on_device:
            sizes[tensor.kind, _part_holding(tensor.module_path, parts), tensor.dtype] += tensor.size_bytes
        return [
            MemoryShare(kind=kind, part=part, dtype=dtype, bytes=size_bytes)
            for (kind, part, dtype), size_bytes in sizes.most_common()
            if size_bytes
        ]

    def _largest_parts(self) -> list[str]:
        waiting = self._children_of("")
        total_bytes = sum(self.parameter_bytes[path] for path in waiting)
        parts = []
        while waiting:
            path = waiting.pop(0)
            children = self._children_of(path)
            is_dominant = self.parameter_bytes[path] > _DOMINANT_SHARE * total_bytes
            if is_dominant and children and not any(_is_numbered(child) for child in children):
                waiting += children
            else:
                parts.append(path)
        return sorted(parts, key=lambda part: -self.parameter_bytes[part])[:_MOST_PARTS]

    def _children_of(self, parent: str) -> list[str]:
        return [path for path in self.parameter_bytes if path and parent_path(path) == parent]


def _distinct_tensors(names: Names) -> Iterator[_Tensor]:
    """A tensor that several modules share counts in the first of them."""
    seen_addresses = set()
    for module in names.modules():
        tensors_by_kind = {"parameters": module.thing._parameters, "buffers": module.thing._buffers}
        kind: _Kind
        for kind in ("parameters", "buffers"):
            for _, tensor in tensors_by_kind[kind].items():
                if tensor is None:
                    continue
                address = tensor.data_ptr() or id(tensor)
                if address in seen_addresses:
                    continue
                seen_addresses.add(address)
                size_bytes = tensor.numel() * tensor.element_size()
                yield _Tensor(kind, module.path, precision_name(str(tensor.dtype)), tensor.device.type, size_bytes)


def _part_holding(module_path: str, parts: list[str]) -> str | None:
    for part in parts:
        if part in path_prefixes(module_path):
            return part
    return None


def _is_numbered(path: str) -> bool:
    name = path.rpartition(".")[2]
    return name[0] in "*0123456789"


def resident_bytes_at_rest() -> int | None:
    runtime.release_cache()
    try:
        resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    except OSError:
        return None
    return resident_pages * mmap.PAGESIZE


def graph_pool_bytes(cuda: Any) -> int:
    """What CUDA graphs keep for their activations. A replay allocates nothing, so the allocator calls it free."""
    try:
        segments = cuda.memory_snapshot()
    # The cudaMallocAsync backend has no snapshot, and no such pools.
    except RuntimeError:
        return 0
    pooled = [segment for segment in segments if any(segment.get("segment_pool_id", ()))]
    return sum(segment["total_size"] - segment["allocated_size"] for segment in pooled)


def gpu_allocator_shares(
    stats: AllocatorStats, at_rest_bytes: int, weights_bytes: int, in_graph_pools_bytes: int
) -> list[MemoryShare]:
    """The profiler adds the runtime's share, which is what M has beyond these and the weights."""
    unallocated_bytes = stats.reserved_peak_bytes - stats.allocated_peak_bytes
    graphs_bytes = min(in_graph_pools_bytes, unallocated_bytes)
    shares = [
        MemoryShare(kind="other_tensors", bytes=max(0, at_rest_bytes - weights_bytes)),
        MemoryShare(kind="activations", bytes=stats.allocated_peak_bytes - at_rest_bytes),
    ]
    if graphs_bytes:
        shares.append(MemoryShare(kind="graph_activations", bytes=graphs_bytes))
    return [*shares, MemoryShare(kind="slack", bytes=unallocated_bytes - graphs_bytes)]
