"""Tunes a policy as an engineer would by hand, with none of vlaprof's speed-ups, and prints its time and its actions.

python benchmarks/tuning/by_hand.py FILE.py|CHECKPOINT plain|bf16|compile|openvino PART...

Each PART is the path of a module to compile or export, as someone who had read the model would choose it.
"""

import ctypes
import json
import sys
import tempfile
import time
from operator import attrgetter
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from vlaprof.servers.policies.loading import Settings, load_from_file

TIME_S = 6


def load(path):
    settings = Settings("cpu", None, None, None, None, path, (path,), {})
    if path.endswith(".py"):
        return load_from_file(path, "load", settings)
    from vlaprof.servers.policies.lerobot_policy import LeRobotPolicy

    return LeRobotPolicy(settings, None)


def request_for(policy):
    random = np.random.default_rng(0)
    description = policy.describe()
    images = {}
    for name, camera in description["cameras"].items():
        size = dict(camera)
        images[name] = random.integers(256, size=(size["height"], size["width"], 3), dtype=np.uint8)
    state = random.normal(size=description["state_dim"]).astype(np.float32)
    observation = {"images": images, "state": state, "instruction": "Pick up the cube."}

    def request():
        torch.manual_seed(0)
        if hasattr(policy, "reset"):
            policy.reset()
        if not hasattr(policy, "preprocess"):
            return policy.infer(observation)
        return policy.postprocess(policy.infer(policy.preprocess(observation)))

    return request


def in_bf16(parts, request):
    torch.backends.mha.set_fastpath_enabled(False)
    for part in parts:
        for layer in part.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.ConvTranspose1d | nn.MultiheadAttention):
                layer.bfloat16()
        # LeRobot's loader sets autocast itself, which would override the one around the request.
        part.forward = torch.autocast("cpu", torch.bfloat16)(part.forward)
    return torch.autocast("cpu", torch.bfloat16)(request)


class Flat(nn.Module):
    """The part with only tensors going in and out."""

    def __init__(self, part, call):
        super().__init__()
        self.part = part
        self.leaves, self.structure = tree_flatten(call)

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        arguments, keywords = tree_unflatten(leaves, self.structure)
        return tensors_in(self.part(*arguments, **keywords))


def tensors_in(nested):
    return [leaf for leaf in tree_flatten(nested)[0] if torch.is_tensor(leaf)]


def to_openvino(part, request):
    sys.modules["openvino_telemetry"] = None
    import openvino

    torch.backends.mha.set_fastpath_enabled(False)
    calls = []
    hook = part.register_forward_hook(lambda _, *call: calls.append(call), with_kwargs=True)
    request()
    hook.remove()
    *call, result = calls[0]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "part.onnx")
        names = [f"in{index}" for index in range(len(tensors_in(call)))]
        torch.onnx.export(Flat(part, call).eval(), tuple(tensors_in(call)), file, input_names=names, optimize=False)
        model = openvino.Core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "bf16"})
    leaves, structure = tree_flatten(result)

    def forward(*arguments, **keywords):
        given = dict(zip(names, tensors_in((arguments, keywords)), strict=True))
        feed = {port: given[(port.names & given.keys()).pop()].numpy() for port in model.inputs}
        outputs = iter(model(feed).to_tuple())
        new = [torch.from_numpy(next(outputs)) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        return tree_unflatten(new, structure)

    part.forward = forward


def main(path, way, *part_paths):
    torch.set_grad_enabled(False)
    policy = load(path)
    parts = [attrgetter(part_path)(policy) for part_path in part_paths]
    request = request_for(policy)
    if way != "plain":
        # M_MMAP_MAX and M_TRIM_THRESHOLD
        ctypes.CDLL(None).mallopt(-4, 0)
        ctypes.CDLL(None).mallopt(-1, 2**31 - 1)
    if way in ("bf16", "compile"):
        request = in_bf16(parts, request)
    for part in parts:
        if way == "compile":
            torch._inductor.config.freezing = True
            part.compile()
        if way == "openvino":
            to_openvino(part, request)
    actions = request()
    request()
    times_ms = []
    while len(times_ms) < 5 or sum(times_ms) < TIME_S * 1e3:
        started_s = time.perf_counter()
        request()
        times_ms.append((time.perf_counter() - started_s) * 1e3)
    print(json.dumps({"median_ms": median(times_ms), "actions": actions.float().tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
