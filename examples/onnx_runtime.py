"""A policy that was exported to ONNX, run by ONNX Runtime.

vlaprof run examples/onnx_runtime.py --checkpoint policy.onnx

It expects inputs of a fixed size at batch 1: an image of (1, 3, height, width) for each camera, and one state.
"""

import os

import numpy as np

# ONNX Runtime reports its use to its makers unless this is set before it starts.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


def load(settings):
    return OnnxPolicy(settings)


class OnnxPolicy:
    def __init__(self, settings):
        if not settings.checkpoint:
            raise ValueError("name the .onnx file with --checkpoint")
        provider = "CPUExecutionProvider" if settings.device == "cpu" else "CUDAExecutionProvider"
        self.session = onnxruntime.InferenceSession(settings.checkpoint, providers=[provider])
        # ONNX Runtime would otherwise go on with the CPU.
        if provider not in self.session.get_providers():
            raise RuntimeError(f"{provider} is not available; install onnxruntime-gpu")
        self.shapes = {each.name: each.shape for each in self.session.get_inputs()}

    def describe(self):
        images = {name: shape for name, shape in self.shapes.items() if len(shape) == 4}
        return {
            "cameras": {name: {"height": shape[2], "width": shape[3]} for name, shape in images.items()},
            "state_dim": sum(shape[1] for shape in self.shapes.values() if len(shape) == 2),
        }

    def preprocess(self, observation):
        inputs = {}
        for name in self.shapes:
            if name in observation["images"]:
                value = observation["images"][name].transpose(2, 0, 1) / np.float32(255)
            else:
                value = observation["state"]
            inputs[name] = value[np.newaxis]
        return inputs

    def infer(self, inputs):
        return self.session.run(None, inputs)[0]
