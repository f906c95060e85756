"""The protocol: the workload that a run measures."""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_serializer, model_validator

from vlaprof.common.model import Model
from vlaprof.common.validation import WHOLE

MAX_REQUEST_BYTES = 64 * 2**20
MAX_REQUESTS = 1_000_000
LEAST_SIDE_PX = 8
ResetMode = Literal["never", "every_episode", "every_request"]
PRECISIONS = ("fp32", "bf16", "fp16")

# Room in a request for the state, the instruction and the JSON header.
_NON_IMAGE_BYTES = 2**20
_PRECISION_SPELLINGS = {
    "float32": "fp32",
    "float": "fp32",
    "f32": "fp32",
    "bfloat16": "bf16",
    "float16": "fp16",
    "half": "fp16",
    "f16": "fp16",
}


def precision_name(spelling: str) -> str:
    name = spelling.strip().lower().removeprefix("torch.")
    return _PRECISION_SPELLINGS.get(name, name)


Precision = Annotated[str, AfterValidator(precision_name)]
Count = Annotated[int, Field(ge=1, le=MAX_REQUESTS), WHOLE]
StateDim = Annotated[int, Field(ge=0, le=65_536), WHOLE]


Dtype = Literal["uint8", "uint16", "int16", "int32", "int64", "bool", "float16", "float32", "float64"]
History = Annotated[int, Field(ge=1, le=1000)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Instruction = Annotated[str, Field(max_length=10_000)]
DEFAULT_INSTRUCTION = "pick up the cup and put it on the plate"


class Input(NamedTuple):
    """One array of an observation."""

    shape: tuple[int, ...]
    """Its shape at one control step."""
    dtype: str
    history: int | None

    @property
    def sent_shape(self) -> tuple[int, ...]:
        return (self.history, *self.shape) if self.history else self.shape

    @property
    def size_bytes(self) -> int:
        bits = 8 if self.dtype == "bool" else int(re.sub(r"\D", "", self.dtype))
        return math.prod(self.sent_shape) * bits // 8

    def __str__(self) -> str:
        return "×".join(map(str, self.sent_shape)) + f" {self.dtype}"


class Array(Model):
    shape: Annotated[tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=1, max_length=8)]
    dtype: Dtype = "float32"
    history: History | None = None

    def __str__(self) -> str:
        return str(Input(self.shape, self.dtype, self.history))


class Camera(Model):
    height: Annotated[int, Field(ge=LEAST_SIDE_PX), WHOLE]
    width: Annotated[int, Field(ge=LEAST_SIDE_PX), WHOLE]
    channels: int = Field(default=3, ge=1, le=64)
    dtype: Dtype = "uint8"
    history: History | None = None

    @property
    def is_rgb(self) -> bool:
        return self.channels == 3 and self.dtype == "uint8"

    @model_serializer(mode="wrap")
    def _without_defaults(self, serialize: Callable[["Camera"], dict[str, Any]]) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value != Camera.model_fields[key].default}

    def __str__(self) -> str:
        text = f"{self.height}×{self.width}"
        if not self.is_rgb:
            text += f"×{self.channels} {self.dtype}"
        if self.history:
            text += f" with a history of {self.history}"
        return text

    @model_validator(mode="before")
    @classmethod
    def _refuse_unlabelled_sizes(cls, value: Any) -> Any:
        if isinstance(value, str | list | tuple):
            raise ValueError("write a size as {height: 480, width: 640}, so that the order is plain")
        return value


Cameras = Annotated[dict[Name, Camera], Field(max_length=64)]
StateParts = Annotated[dict[Name, Annotated[int, Field(ge=1, le=65_536)]], Field(min_length=1, max_length=64)]
Arrays = Annotated[dict[Name, Array], Field(max_length=64)]


class Protocol(Model):
    """A null value is one that nobody has stated."""

    name: str | None = None
    cameras: Cameras | None = None
    state_dim: StateDim | None = None
    state: StateParts | None = None
    """The widths of the state's named parts, in place of `state_dim`."""
    arrays: Arrays | None = None
    history: History | None = None
    """How many control steps an input holds, unless it has a history of its own."""
    instruction: Instruction | Annotated[list[Instruction], Field(min_length=1, max_length=1000)] = DEFAULT_INSTRUCTION
    """With a list, each episode takes the next instruction."""
    precision: Precision | None = None
    integration_steps: Count | None = None
    prediction_horizon: Count | None = None
    execution_horizon: Count | None = None
    control_hz: float | None = Field(default=None, gt=0, le=100_000)
    episode_steps: Count = 500
    warmup: Annotated[int, Field(ge=0, le=100_000), WHOLE] = 20
    requests: Count | None = None
    """The timed requests in each launch. It is null until the run has chosen."""
    frames: str | None = None
    episodes: str | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32), WHOLE] = 0
    layout: dict[str, JsonValue] | None = None
    """For `attach` and `host --api openpi`: how an observation is arranged in a message."""

    @field_validator("state", mode="before")
    @classmethod
    def _refuse_a_bare_width(cls, value: Any) -> Any:
        if isinstance(value, str | int):
            raise ValueError("write its parts as {joints: 7, gripper: 1}, or its width under state_dim")
        return value

    @model_validator(mode="after")
    def _check_consistency(self) -> "Protocol":
        executed = self.execution_horizon
        predicted = self.prediction_horizon
        if executed and predicted and executed > predicted:
            raise ValueError(f"execution_horizon {executed} is more than prediction_horizon {predicted}")
        if self.state and self.state_dim not in (None, sum(self.state.values())):
            raise ValueError("give either state or state_dim")
        if self.frames and self.episodes:
            raise ValueError("give either frames or episodes")
        self._check_size()
        return self

    def _check_size(self) -> None:
        inputs = self.inputs()
        # A flat state of one control step fits in the room that is kept for it.
        if not self.history:
            inputs.pop("state", None)
        size_bytes = sum(each.size_bytes for each in inputs.values())
        limit_bytes = MAX_REQUEST_BYTES - _NON_IMAGE_BYTES
        if size_bytes > limit_bytes:
            rounded_up_mib = math.ceil(size_bytes / 2**20 * 10) / 10
            raise ValueError(
                f"the cameras and arrays add up to {rounded_up_mib:,} MiB, and the "
                f"limit for them is {limit_bytes // 2**20} MiB; use fewer or smaller ones"
            )

    def inputs(self) -> dict[str, Input]:
        """The arrays of an observation by their flat keys: images.NAME, state or state.NAME, and arrays.NAME."""
        inputs = {}
        for name, camera in (self.cameras or {}).items():
            shape = (camera.height, camera.width, camera.channels)
            inputs[f"images.{name}"] = Input(shape, camera.dtype, camera.history or self.history)
        if self.state:
            for name, width in self.state.items():
                inputs[f"state.{name}"] = Input((width,), "float32", self.history)
        else:
            inputs["state"] = Input((self.state_dim or 0,), "float32", self.history)
        for name, array in (self.arrays or {}).items():
            inputs[f"arrays.{name}"] = Input(array.shape, array.dtype, array.history or self.history)
        return inputs

    def instructions(self) -> list[str]:
        return [self.instruction] if isinstance(self.instruction, str) else self.instruction

    @property
    def stated_instruction(self) -> str:
        """For a robot that sends none. Our default is never given to a real robot's policy."""
        first = self.instructions()[0]
        return "" if first == DEFAULT_INSTRUCTION else first

    @property
    def is_plain(self) -> bool:
        """Whether it has only RGB cameras and one flat state, of one control step."""
        if self.state or self.arrays or self.history:
            return False
        cameras = self.cameras or {}
        return all(camera.is_rgb and not camera.history for camera in cameras.values())

    def with_values(self, **values: Any) -> "Protocol":
        """A validated copy. A value of None changes nothing."""
        changes = {key: value for key, value in values.items() if value is not None}
        return Protocol(**(dict(self) | changes))


def describe_cameras(cameras: dict[str, Camera]) -> str:
    if not cameras:
        return "no camera"
    return ", ".join(f"{name} {camera}" for name, camera in cameras.items())
