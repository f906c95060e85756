"""The FLOPs of one call of an operator, in every release of torch from 2.2."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from torch.utils.flop_counter import flop_registry

_ATTENTION = (
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_cudnn_attention",
)


def has_formula(operator: Any) -> bool:
    return operator.overloadpacket in flop_registry or operator.overloadpacket.__name__ in _ATTENTION


def is_convolution(operator: Any) -> bool:
    return "conv" in operator.overloadpacket.__name__


def count_flops(operator: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], result: Any) -> float:
    if operator.overloadpacket.__name__ in _ATTENTION:
        names = [argument.name for argument in operator._schema.arguments]
        return _attention_flops({**dict(zip(names, arguments, strict=False)), **keywords})
    formula = flop_registry[operator.overloadpacket]
    return float(formula(*arguments, **{**keywords, _keyword_for_the_result(formula): result}))


@cache
def _keyword_for_the_result(formula: Any) -> str:
    """It was `out` up to torch 2.3."""
    return "out" if "out" in inspect.signature(formula, follow_wrapped=False).parameters else "out_val"


def _attention_flops(arguments: Mapping[str, Any]) -> float:
    """Torch's own formula refuses heads that share their keys, counts masked pairs, and lacks the CPU's kernel."""
    *batch_and_heads, queries, key_width = arguments["query"].shape
    keys, value_width = arguments["value"].shape[-2:]
    pairs = queries * keys
    if arguments.get("is_causal"):
        side = min(queries, keys)
        pairs = side * (side + 1) // 2 + (queries - side) * keys
    for size in batch_and_heads:
        pairs *= size
    return float(2 * pairs * (key_width + value_width))
