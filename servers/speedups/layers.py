"""The speed-ups that change how the layers' weights are stored, and so how they compute."""

from functools import partial
from typing import Any

import torch
from torch import nn

from vlaprof.servers.speedups.arguments import Values
from vlaprof.servers.speedups.observing import Function, wrap
from vlaprof.servers.speedups.subject import Effect, Subject, UnsuitableError

HALF_DTYPES = (torch.bfloat16, torch.float16)
_MULTIPLYING_LAYERS = (
    nn.Linear, nn.MultiheadAttention, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d,
)  # fmt: skip
# A narrow layer, such as the one that gives the actions, costs little time and loses the most in 8 bits.
_LEAST_INT8_WIDTH = 128


def use_channels_last(subject: Subject) -> Effect:
    layers = [module for module in subject.modules() if isinstance(module, nn.Conv2d | nn.ConvTranspose2d)]
    if not layers:
        raise UnsuitableError("the policy has no 2D convolution")
    for layer in layers:
        layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return Effect(subject.outermost_paths(layers))


def use_fp32(subject: Subject) -> Effect:
    if not subject.has_weights_of(*HALF_DTYPES):
        raise UnsuitableError("the policy has no 16-bit weights")
    outermost = subject.observe().children
    for part in outermost:
        part.site.holder.float()
        wrap(part.site, _call_with_fp32_inputs)
    return Effect([part.site.path for part in outermost])


def _call_with_fp32_inputs(original: Function, /, *arguments: Any, **keywords: Any) -> Any:
    arguments, keywords = _in_fp32((arguments, keywords), HALF_DTYPES)
    return original(*arguments, **keywords)


def use_bf16(subject: Subject) -> Effect:
    return _use_half(subject, torch.bfloat16)


def use_fp16(subject: Subject) -> Effect:
    return _use_half(subject, torch.float16)


def _use_half(subject: Subject, dtype: torch.dtype) -> Effect:
    """Autocast leaves sums and norms in fp32. The weights are cast once, where it would cast them in every request."""
    if not subject.has_weights_of(torch.float32):
        raise UnsuitableError("the policy has no fp32 weights")
    if "openvino" in subject.tuning.speedups:
        # OpenVINO is given the fp32 model, and chooses the layers itself.
        return Effect()
    outermost = subject.observe().children
    layers = [module for module in subject.modules() if isinstance(module, _MULTIPLYING_LAYERS)]
    weights = [weight for layer in layers for weight in layer.parameters(recurse=False)]
    if not any(weight.dtype == torch.float32 for weight in weights):
        raise UnsuitableError("the policy has no linear layer or convolution in fp32")
    for weight in weights:
        if weight.dtype == torch.float32:
            weight.data = weight.data.to(dtype)
    _avoid_the_fused_transformer()
    for part in outermost:
        returns_fp32 = dtype not in part.output_dtypes
        wrap(part.site, partial(_call_with_autocast, subject.device_type, dtype, returns_fp32))
    return Effect([part.site.path for part in outermost])


def _call_with_autocast(
    device_type: str, dtype: torch.dtype, returns_fp32: bool, original: Function, /, *arguments: Any, **keywords: Any
) -> Any:
    with torch.autocast(device_type, dtype, cache_enabled=False):
        result = original(*arguments, **keywords)
    # The policy's own code expects what it always got, and NumPy has no bf16.
    return _in_fp32(result, (dtype,)) if returns_fp32 else result


def _in_fp32(nested: Any, dtypes: tuple[torch.dtype, ...]) -> Any:
    values = Values.of(nested)
    if not any(tensor.dtype in dtypes for tensor in values.tensors()):
        return nested
    return values.with_tensors([tensor.float() if tensor.dtype in dtypes else tensor for tensor in values.tensors()])


def _avoid_the_fused_transformer() -> None:
    """torch's own transformer layers have a fused path, which knows neither the CPU's autocast nor 8-bit weights."""
    if hasattr(torch.backends, "mha"):
        torch.backends.mha.set_fastpath_enabled(False)


def use_int8(subject: Subject) -> Effect:
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    layers = []
    for module in subject.modules():
        if type(module) is nn.Linear and min(module.weight.shape) >= _LEAST_INT8_WIDTH:
            layers.append(module)
    if not layers:
        raise UnsuitableError("the policy has no large linear layer")
    _avoid_the_fused_transformer()
    quantize_(nn.ModuleList(layers), Int8DynamicActivationInt8WeightConfig())
    return Effect(subject.outermost_paths(layers))
