"""Describes the policy's inputs and outputs to clients of KServe and Triton."""

from typing import Any

from vlaprof.protocols import wire
from vlaprof.protocols.control import Description, ServerSpec, resolve


def kserve_metadata(spec: ServerSpec, description: Description) -> dict[str, Any]:
    protocol = resolve(spec.protocol, description, spec.default_inputs).protocol
    inputs = []
    for name, expected in protocol.inputs().items():
        if 0 not in expected.shape:
            inputs.append({"name": name, "datatype": wire.datatype(expected.dtype), "shape": expected.sent_shape})
    inputs.append({"name": "instruction", "datatype": "BYTES", "shape": (1,)})
    return {
        "name": wire.MODEL_NAME,
        "platform": "vlaprof",
        "inputs": inputs,
        "outputs": [{"name": "actions", "datatype": "FP32", "shape": (-1, -1)}],
    }


def triton_configuration(spec: ServerSpec, description: Description) -> dict[str, Any]:
    metadata = kserve_metadata(spec, description)
    return {
        "name": wire.MODEL_NAME,
        "platform": "vlaprof",
        "max_batch_size": 0,
        "input": [_triton_tensor(tensor) for tensor in metadata["inputs"]],
        "output": [_triton_tensor(tensor) for tensor in metadata["outputs"]],
    }


def _triton_tensor(tensor: dict[str, Any]) -> dict[str, Any]:
    datatype = "STRING" if tensor["datatype"] == "BYTES" else tensor["datatype"]
    return {"name": tensor["name"], "data_type": f"TYPE_{datatype}", "dims": tensor["shape"]}
