"""Runs a model's exported parts in ONNX Runtime or OpenVINO."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlaprof.servers.speedups.exporting import exported_file, input_name, widened
from vlaprof.servers.speedups.layers import HALF_DTYPES
from vlaprof.servers.speedups.observing import Observed
from vlaprof.servers.speedups.parts import refuse_a_loop, replace_parts
from vlaprof.servers.speedups.replicas import Example, Replica, Replicas
from vlaprof.servers.speedups.subject import Effect, Subject, UnsuitableError

# Each holds its own copy of the part's weights.
_MOST_SHAPES = 8
_ERRORS_ONLY = 3

Session = Callable[[dict[str, np.ndarray]], Sequence[np.ndarray]]


def use_onnxruntime(subject: Subject) -> Effect:
    # It reports its use to its makers unless this is set before it starts.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()

    def open_session(file: Path, _: Example) -> Session:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = _ERRORS_ONLY
        # Between two parts its threads would spin on the cores that torch or the next part needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        names = [each.name for each in session.get_inputs()]
        return lambda inputs: session.run(None, {name: inputs[name] for name in names})

    return _run_parts_in(subject, open_session)


def use_openvino(subject: Subject) -> Effect:
    # It sends an event when it is imported, unless this package cannot be.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    has_bf16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    asks_for_bf16 = "bf16" in subject.tuning.speedups
    if asks_for_bf16 and not has_bf16:
        raise UnsuitableError("OpenVINO has no bf16 on this CPU")

    def open_session(file: Path, example: Example) -> Session:
        is_bf16 = asks_for_bf16 or (has_bf16 and _computes_in_16_bits(example))
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            # Left to itself it would take bf16 wherever the CPU has it.
            "INFERENCE_PRECISION_HINT": "bf16" if is_bf16 else "f32",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
        }
        model = core.compile_model(file, "CPU", settings)
        request = model.create_infer_request()
        ports = {port: next(name for name in port.names if name.startswith("input_")) for port in model.inputs}

        def run(inputs: dict[str, np.ndarray]) -> Sequence[np.ndarray]:
            results = request.infer({port: inputs[name] for port, name in ports.items()}, share_inputs=True)
            return list(results.to_tuple())

        return run

    return _run_parts_in(subject, open_session)


def _computes_in_16_bits(example: Example) -> bool:
    weights = list(example.module.parameters())
    halves = sum(weight.numel() for weight in weights if weight.dtype in HALF_DTYPES)
    return 2 * halves > sum(weight.numel() for weight in weights) or torch.is_autocast_enabled("cpu")


def _run_parts_in(subject: Subject, open_session: Callable[[Path, Example], Session]) -> Effect:
    def convert(example: Example) -> Replica:
        session = open_session(exported_file(example), example)
        return partial(_run, session, [output.dtype for output in example.outputs])

    def replace(part: Observed) -> Replicas:
        refuse_a_loop(part)
        return Replicas(part, convert, _MOST_SHAPES)

    return replace_parts(subject, replace)


def _run(session: Session, dtypes: Sequence[Any], tensors: Sequence[Tensor]) -> list[Tensor]:
    inputs = {input_name(index): widened(tensor).detach().contiguous().numpy() for index, tensor in enumerate(tensors)}
    return [torch.from_numpy(output).to(dtype) for output, dtype in zip(session(inputs), dtypes, strict=True)]
