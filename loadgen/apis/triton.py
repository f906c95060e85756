"""Triton, KServe and `vlaprof host`: the Open Inference Protocol over HTTP."""

import re
from collections.abc import Mapping
from urllib.parse import quote

import numpy as np
from pydantic import BaseModel, ValidationError

from vlaprof.common.errors import InputError, NotListeningError, PolicyError, WrongApiError
from vlaprof.common.messages import message
from vlaprof.loadgen.apis.base import Api, Template, camera_slots
from vlaprof.loadgen.client import Greeting, Reply
from vlaprof.loadgen.http import HttpConnection, HttpStatusError
from vlaprof.loadgen.kserve import KServeClient
from vlaprof.protocols import control, wire
from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import LEAST_SIDE_PX, Array, Camera, Protocol

_MODEL_IN_PATH = re.compile(r"(?P<prefix>.*?)(/v2(?P<model>/models/[^/]+(/versions/[^/]+)?)?(/infer)?)?")
_DTYPES = {"UINT8": "uint8", "FP16": "float16", "FP32": "float32", "FP64": "float64"}
_SLOT_KINDS = {"images": "$image", "state": "$state", "arrays": "$array", "instruction": "$instruction"}
# The protocol's metadata gives -1 for an axis that takes any size.
_ANY_SIZE = -1
_DEFAULT_SIDE_PX = 224


class _Input(BaseModel):
    """One of a model's inputs, as the server's metadata describes it."""

    name: str
    datatype: str
    shape: list[int]

    @property
    def channels_first(self) -> bool:
        return self.shape[-1] != 3

    def camera(self) -> Camera | None:
        """None unless the shape is that of an RGB image."""
        if len(self.shape) < 3 or 3 not in (self.shape[-1], self.shape[-3]):
            return None
        sides = self.shape[-2:] if self.channels_first else self.shape[-3:-1]
        height, width = (_DEFAULT_SIDE_PX if side == _ANY_SIZE else side for side in sides)
        if min(height, width) < LEAST_SIDE_PX:
            return None
        return Camera(height=height, width=width)

    def image_words(self) -> str:
        """The words of a layout's slot that turn a frame into this input."""
        words = self._dtype_and_axes(self.shape[:-3])
        return f"chw {words}" if self.channels_first else words

    def vector_words(self) -> str:
        """The words of a layout's slot that turn a part of the state into this input."""
        if not self.shape or self.shape[-1] < 1:
            raise self._needs_a_layout()
        return self._dtype_and_axes(self.shape[:-1])

    def _dtype_and_axes(self, leading_axes: list[int]) -> str:
        if self.datatype not in _DTYPES:
            raise self._needs_a_layout()
        dtype = _DTYPES[self.datatype]
        if not leading_axes:
            return dtype
        sizes = "x".join(str(max(size, 1)) for size in leading_axes)
        return f"{dtype} axes={sizes}"

    def _needs_a_layout(self) -> InputError:
        return InputError(f"Cannot tell what the input '{self.name}' holds. Write a layout in the protocol.")


class _Metadata(BaseModel):
    name: str
    extensions: list[str] = []
    inputs: list[_Input] = []


class Triton(Api):
    schemes = ("http", "https")
    option_names = ("model", "output")

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        super().__init__(url, options)
        self._client: KServeClient | None = None
        self._inputs: list[_Input] = []
        self._is_vlaprof = False

    def connect(self, timeout_s: float) -> Greeting:
        self.endpoint.connect(timeout_s).close()
        prefix, model_path = self._split_path()
        connection = HttpConnection(self.endpoint.origin + prefix, self.endpoint.authorization("Bearer"))
        self.connections.callback(connection.close)
        server = _get_metadata(connection, "/v2", timeout_s)
        self._is_vlaprof = server.name == "vlaprof"
        status = _get_vlaprof_status(connection, timeout_s) if self._is_vlaprof else None
        self._inputs = _get_model_inputs(connection, model_path, timeout_s)
        takes_binary = "binary_tensor_data" in server.extensions
        self._client = KServeClient(connection, model_path, self.options.get("output"), takes_binary)
        if status is None:
            return Greeting(control.Description(details={"server": server.name}))
        return self._vlaprof_greeting(status)

    def _split_path(self) -> tuple[str, str]:
        """The part of the URL's path before /v2, and the model's path from /v2 on."""
        match = _MODEL_IN_PATH.fullmatch(self.endpoint.path)
        assert match, "the pattern matches any path"
        if match["model"]:
            return match["prefix"], f"/v2{match['model']}"
        model = quote(self.options.get("model", wire.MODEL_NAME), safe="")
        return match["prefix"], f"/v2/models/{model}"

    def _vlaprof_greeting(self, status: control.Status) -> Greeting:
        # The paths of the weights are left out, because they belong to the server's machine.
        description = status.description.changed(weights=())
        inputs = _vlaprof_inputs(self._inputs)
        if not inputs.is_plain:
            description = description.changed(
                cameras=inputs.cameras,
                state_dim=inputs.state_dim,
                state=inputs.state,
                arrays=inputs.arrays,
                history=inputs.history,
            )
        return Greeting(description, can_reset=status.can_reset)

    def default_inputs(self) -> Protocol:
        if self._is_vlaprof:
            return _vlaprof_inputs(self._inputs)
        cameras = {}
        for model_input in self._inputs:
            camera = model_input.camera()
            if camera is not None:
                cameras[model_input.name.removeprefix(wire.IMAGE_PREFIX)] = camera
        return Protocol(cameras=cameras, state_dim=0)

    def default_layout(self, protocol: Protocol) -> Template:
        if self._is_vlaprof and not protocol.is_plain:
            return _vlaprof_layout(self._inputs)
        slots = camera_slots(protocol, list(self.default_inputs().cameras or {}))
        layout: Template = {}
        start = 0
        for model_input in self._inputs:
            name = model_input.name
            camera_name = name.removeprefix(wire.IMAGE_PREFIX)
            if model_input.datatype == "BYTES":
                layout[name] = "$instruction"
            elif model_input.camera() is None:
                words = model_input.vector_words()
                end = start + model_input.shape[-1]
                layout[name] = f"$state {start}:{end} {words}"
                start = end
            elif camera_name in slots:
                layout[name] = f"{slots[camera_name]} {model_input.image_words()}"
        return layout

    def infer(self, observation: Observation, timeout_s: float) -> Reply:
        assert self._client, "connect() comes first"
        ranks = {model_input.name: len(model_input.shape) for model_input in self._inputs}
        tensors: dict[str, wire.Tensor] = {}
        for name, value in self.arrange(observation).items():
            if isinstance(value, np.ndarray):
                tensors[name] = value
            elif isinstance(value, str):
                tensors[name] = wire.Text(value, ranks.get(name, 1))
            else:
                raise InputError(f"In a layout for this API, each entry is one slot. '{name}' is not.")
        return self._client.send(tensors, timeout_s)

    def reset(self, timeout_s: float) -> None:
        assert self._client, "connect() comes first"
        self._client.reset(timeout_s)


def _get_metadata(connection: HttpConnection, path: str, timeout_s: float) -> _Metadata:
    try:
        return _Metadata.model_validate_json(connection.request("GET", path, timeout_s).body)
    except ValidationError as error:
        raise WrongApiError(f"The reply to GET {path} is not the protocol's metadata.") from error


def _get_model_inputs(connection: HttpConnection, model_path: str, timeout_s: float) -> list[_Input]:
    try:
        return _get_metadata(connection, model_path, timeout_s).inputs
    except (HttpStatusError, WrongApiError) as error:
        if isinstance(error, HttpStatusError) and error.status_code == 503:
            raise NotListeningError("The model is not ready yet.") from error
        raise PolicyError(
            message("The server has no {path}. Name the model: {--option} model=NAME.", path=model_path)
        ) from error


def _get_vlaprof_status(connection: HttpConnection, timeout_s: float) -> control.Status:
    response = connection.request("GET", control.STATUS_PATH, timeout_s)
    status = control.Status.model_validate_json(response.body)
    if status.state == "loading":
        raise NotListeningError("The server is still loading its policy.")
    if status.error:
        raise PolicyError(status.error.message)
    return status


def _vlaprof_inputs(model_inputs: list[_Input]) -> Protocol:
    """The inputs of `vlaprof host`, whose names and ranks say what each is. It lists the state before the arrays."""
    cameras = {}
    state_parts = {}
    arrays = {}
    state_dim: int | None = 0
    history = None
    for model_input in model_inputs:
        group, _, name = model_input.name.partition(".")
        shape = model_input.shape
        dtype = wire.dtype_name(model_input.datatype)
        if group == "images":
            height, width, channels = shape[-3:]
            frames = shape[-4] if len(shape) > 3 else None
            cameras[name] = Camera(height=height, width=width, channels=channels, dtype=dtype, history=frames)
        elif group == "state":
            history = shape[0] if len(shape) > 1 else None
            if name:
                state_parts[name] = shape[-1]
                state_dim = None
            else:
                state_dim = shape[-1]
        elif group == "arrays":
            arrays[name] = Array(shape=shape[1:] if history else shape, dtype=dtype)
    return Protocol(
        cameras=cameras, state_dim=state_dim, state=state_parts or None, arrays=arrays or None, history=history
    )


def _vlaprof_layout(model_inputs: list[_Input]) -> Template:
    layout: Template = {}
    for model_input in model_inputs:
        group, _, name = model_input.name.partition(".")
        layout[model_input.name] = f"{_SLOT_KINDS[group]} {name}".strip()
    return layout
