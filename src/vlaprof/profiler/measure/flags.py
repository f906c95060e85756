"""The settings of a measurement as data, for those who start `vlaprof` in a process of its own."""

from typing import Annotated

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field

from vlaprof.protocols.model import Model

Text = Annotated[str, Field(min_length=1, max_length=2000, pattern=r"^[^\x00-\x1f\x7f]*$")]
_Positive = Annotated[float, Field(gt=0, le=1e6)]


class Flags(Model):
    """Each field is the flag of the same name."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    checkpoint: Annotated[
        list[Text], BeforeValidator(lambda value: [value] if isinstance(value, str) else value), Field(max_length=16)
    ] = []
    options: dict[Annotated[str, Field(pattern=r"^[\w.-]{1,100}$")], Text] = Field(
        default={}, max_length=32, validation_alias=AliasChoices("options", "option")
    )
    protocol: Text | None = None
    scoring: Text | None = None
    device: Text = "auto"
    precision: Text | None = None
    steps: int | None = Field(default=None, ge=1, le=1_000_000)
    requests: int | None = Field(default=None, ge=1, le=100_000)
    warmup: int | None = Field(default=None, ge=0, le=100_000)
    rate: float | None = Field(default=None, ge=0.001, le=100_000)
    launches: int | None = Field(default=None, ge=1, le=100)
    timeout: _Positive | None = None
    startup_timeout: _Positive | None = None
    shared_gpu: bool = False
    name: Text | None = None
    max_p95_ms: _Positive | None = None
    max_memory_gib: _Positive | None = None
    min_d: float | None = Field(default=None, ge=0, le=100)

    def to_flags(self) -> list[str]:
        """All but the device, which is the starter's to assign. They use "=", so that no value can pass for a flag."""
        single = self.model_dump(include=Flags.model_fields.keys() - {"checkpoint", "options", "device", "shared_gpu"})
        pairs = [(key.replace("_", "-"), value) for key, value in single.items() if value is not None]
        pairs += [("checkpoint", path) for path in self.checkpoint]
        pairs += [("option", f"{key}={value}") for key, value in self.options.items()]
        return [f"--{flag}={value}" for flag, value in pairs] + ["--shared-gpu"] * self.shared_gpu
