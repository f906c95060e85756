"""Builds a model without drawing the random values that its checkpoint will overwrite."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch


@contextmanager
def without_random_initialisers() -> Iterator[None]:
    """Parameters are left as they were allocated. Torch draws on one core, which takes minutes for a large model."""
    with (
        patch.object(torch.Tensor, "normal_", _skipping_parameters(torch.Tensor.normal_)),
        patch.object(torch.Tensor, "uniform_", _skipping_parameters(torch.Tensor.uniform_)),
    ):
        yield


def _skipping_parameters(draw: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def draw_unless_parameter(tensor: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
        if isinstance(tensor, torch.nn.Parameter):
            return tensor
        return draw(tensor, *arguments, **options)

    return draw_unless_parameter
