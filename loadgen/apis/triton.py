"""Triton, KServe and `vlaprof host`: the Open Inference Protocol over HTTP."""

import re
from typing import Any
from urllib.parse import quote

import numpy as np
from pydantic import BaseModel, ValidationError

from vlaprof.common.errors import InputError, NotListeningError, PolicyError, WrongApiError
from vlaprof.loadgen.apis.base import Api, Template, camera_slots
from vlaprof.loadgen.client import Greeting, Reply
from vlaprof.loadgen.http import HttpConnection, HttpStatusError
from vlaprof.loadgen.kserve import KServeClient
from vlaprof.protocols import control, wire
from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import Array, Camera, Protocol

_MODEL_IN_PATH = re.compile(r"(?P<prefix>.*?)(/v2(?P<model>/models/[^/]+(/versions/[^/]+)?)?(/infer)?)?")
_DTYPES = {"UINT8": "uint8", "FP16": "float16", "FP32": "float32", "FP64": "float64"}


class _Input(BaseModel):
    name: str
    datatype: str
    shape: list[int]

    @property
    def channels_first(self) -> bool:
        return self.shape[-1] != 3

    def image_size(self) -> list[int] | None:
        if len(self.shape) < 3 or 3 not in (self.shape[-1], self.shape[-3]):
            return None
        size = self.shape[-2:] if self.channels_first else self.shape[-3:-1]
        return size if all(side == -1 or side >= 8 for side in size) else None

    def words(self, own_axes: int) -> str:
        if self.datatype not in _DTYPES or (own_axes == 1 and min(self.shape[-1:], default=0) < 1):
            raise InputError(f"Cannot tell what the input '{self.name}' holds. Write a layout in the protocol.")
        leading = "x".join(str(max(size, 1)) for size in self.shape[:-own_axes])
        order = "chw" if own_axes == 3 and self.channels_first else ""
        return " ".join(filter(None, [order, _DTYPES[self.datatype], leading and f"axes={leading}"]))


class _Metadata(BaseModel):
    name: str
    extensions: list[str] = []
    inputs: list[_Input] = []


class Triton(Api):
    schemes = ("http", "https")
    option_names = ("model", "output")

    def connect(self, timeout_s: float) -> Greeting:
        self.endpoint.connect(timeout_s).close()
        path = _MODEL_IN_PATH.fullmatch(self.endpoint.path)
        assert path
        model_path = "/v2" + (path["model"] or f"/models/{quote(self.options.get('model', wire.MODEL_NAME), safe='')}")
        self._connection = HttpConnection(self.endpoint.origin + path["prefix"], self.endpoint.authorization("Bearer"))
        self.connections.callback(self._connection.close)
        server = self._metadata("/v2", timeout_s)
        self._is_ours = server.name == "vlaprof"
        status = self._own_status(timeout_s) if self._is_ours else None
        try:
            self._inputs = self._metadata(model_path, timeout_s).inputs
        except (HttpStatusError, WrongApiError) as error:
            if getattr(error, "status_code", None) == 503:
                raise NotListeningError("The model is not ready yet.") from error
            raise PolicyError(f"The server has no {model_path}. Name the model: --option model=NAME.") from error
        binary = "binary_tensor_data" in server.extensions
        self._client = KServeClient(self._connection, model_path, self.options.get("output"), binary)
        if status:
            # Its weights' paths are of the server's machine.
            own = self._own_inputs()
            inputs = (
                {}
                if own.is_plain
                else {key: getattr(own, key) for key in ("cameras", "state_dim", "state", "arrays", "history")}
            )
            return Greeting(status.description.changed(weights=(), **inputs), status.can_reset)
        return Greeting(control.Description(details={"server": server.name}))

    def _metadata(self, path: str, timeout_s: float) -> _Metadata:
        try:
            return _Metadata.model_validate_json(self._connection.request("GET", path, timeout_s).body)
        except ValidationError as error:
            raise WrongApiError(f"The reply to GET {path} is not the protocol's metadata.") from error

    def _own_status(self, timeout_s: float) -> control.Status:
        status = control.Status.model_validate_json(
            self._connection.request("GET", control.STATUS_PATH, timeout_s).body
        )
        if status.state == "loading":
            raise NotListeningError("The server is still loading its policy.")
        if status.error:
            raise PolicyError(status.error.message)
        return status

    def default_inputs(self) -> Protocol:
        cameras = {
            each.name.removeprefix(wire.IMAGE_PREFIX): Camera(
                height=size[0] if size[0] > 0 else 224, width=size[1] if size[1] > 0 else 224
            )
            for each in self._inputs
            if (size := each.image_size())
        }
        if self._is_ours:
            return self._own_inputs()
        return Protocol(cameras=cameras, state_dim=0)

    def _own_inputs(self) -> Protocol:
        """Those of `vlaprof host`, whose names and ranks say what each is."""
        found: dict[str, Any] = {"cameras": {}, "state_dim": 0}
        for each in self._inputs:
            (group, _, name), shape, dtype = each.name.partition("."), each.shape, wire.dtype_name(each.datatype)
            if group == "images":
                size = dict(zip(("history", "height", "width", "channels"), [None, *shape][-4:], strict=True))
                found["cameras"][name] = Camera(**size, dtype=dtype)
            elif group == "state":
                found["history"] = shape[0] if len(shape) > 1 else None
                found |= (
                    {"state": {**found.get("state", {}), name: shape[-1]}, "state_dim": None}
                    if name
                    else {"state_dim": shape[-1]}
                )
            elif group == "arrays":
                found.setdefault("arrays", {})[name] = Array(shape=shape[bool(found.get("history")) :], dtype=dtype)
        return Protocol(**found)

    def default_layout(self, protocol: Protocol) -> Template:
        if self._is_ours and not protocol.is_plain:
            kinds = {"images": "$image", "state": "$state", "arrays": "$array", "instruction": "$instruction"}
            parts = {each.name: each.name.partition(".") for each in self._inputs}
            return {key: f"{kinds[group]} {name}".strip() for key, (group, _, name) in parts.items()}
        slots = camera_slots(protocol, list(self.default_inputs().cameras or {}))
        layout: Template = {}
        start = 0
        for each in self._inputs:
            if each.datatype == "BYTES":
                layout[each.name] = "$instruction"
            elif not each.image_size():
                words, end = each.words(1), start + each.shape[-1]
                layout[each.name], start = f"$state {start}:{end} {words}", end
            elif slot := slots.get(each.name.removeprefix(wire.IMAGE_PREFIX)):
                layout[each.name] = f"{slot} {each.words(3)}"
        return layout

    def infer(self, observation: Observation, timeout_s: float) -> Reply:
        ranks = {each.name: len(each.shape) for each in self._inputs}
        tensors: dict[str, wire.Tensor] = {}
        for name, value in self.arrange(observation).items():
            if not isinstance(value, str | np.ndarray):
                raise InputError(f"In a layout for this API, each entry is one slot. '{name}' is not.")
            tensors[name] = wire.Text(value, ranks.get(name, 1)) if isinstance(value, str) else value
        return self._client.send(tensors, timeout_s)

    def reset(self, timeout_s: float) -> None:
        self._client.reset(timeout_s)
