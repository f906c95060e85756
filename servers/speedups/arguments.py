"""What a part takes or returns, split into its tensors and everything else."""

import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any


@dataclass(frozen=True)
class Values:
    leaves: list[Any]
    structure: Any
    """Of the lists, tuples, dicts and Transformers outputs around the leaves."""

    @classmethod
    def of(cls, nested: Any) -> "Values":
        from torch.utils._pytree import tree_flatten

        return cls(*tree_flatten(nested))

    def tensors(self) -> list[Any]:
        return [leaf for leaf in self.leaves if _is_tensor(leaf)]

    def with_tensors(self, tensors: Sequence[Any]) -> Any:
        """The same nested value, with other tensors in it."""
        from torch.utils._pytree import tree_unflatten

        replacements = iter(tensors)
        leaves = [next(replacements) if _is_tensor(leaf) else leaf for leaf in self.leaves]
        return tree_unflatten(leaves, self.structure)

    def foreign_type(self) -> str | None:
        torch = sys.modules["torch"]
        plain = (torch.Tensor, bool, int, float, str, type(None), Enum, torch.dtype, torch.device)
        for leaf in self.leaves:
            if not isinstance(leaf, plain):
                return type(leaf).__name__
        return None

    def signature(self) -> Hashable:
        """Equal for two calls that differ only in their tensors' values."""
        described = []
        for leaf in self.leaves:
            if _is_tensor(leaf):
                described.append((tuple(leaf.shape), leaf.dtype, leaf.device.type))
            else:
                described.append(repr(leaf))  # type: ignore[arg-type]
        return str(self.structure), tuple(described)


def _is_tensor(thing: Any) -> bool:
    return isinstance(thing, sys.modules["torch"].Tensor)
