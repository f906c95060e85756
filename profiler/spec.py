"""Every setting of a run, said once. The flags, the Python keywords, jobs, sweeps and the form derive from it."""

import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PlainSerializer,
    ValidationError,
    model_validator,
)

from vlaprof.common.errors import InputError
from vlaprof.common.model import AnyModel, Model
from vlaprof.common.privacy import Redactor
from vlaprof.common.validation import WHOLE, explain
from vlaprof.loadgen.link_settings import Link
from vlaprof.protocols.protocol import MAX_REQUESTS, PRECISIONS, precision_name

Spelling = Literal["flag", "key", "label"]
"""How the reader of a message typed the settings: `--max-p95-ms`, `max_p95_ms`, or under a field's label."""
MOST_ROBOTS = 256
_MEASURING = ("run", "attach")
_EVERYWHERE = (*_MEASURING, "host")
_COMPARING, _JUDGING = ("compare", "ab"), "The verdict"
_WORKLOAD, _BUDGETS, _OUTPUT = "Workload", "Budgets (exit 1 unless met)", "Output"


@dataclass(frozen=True)
class Setting:
    label: str
    help: str
    metavar: str = "N"
    panel: str | None = None
    commands: tuple[str, ...] = _MEASURING
    for_jobs: bool = True
    """Whether a client of the service may set it."""
    changes_figures: bool = True
    """If not, a sweep keeps a cell's record when the setting changes."""


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _check_text(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; is a shell variable unset?")
    if "\0" in text or len(text) > 10_000:
        raise ValueError("it must be text of at most 10,000 characters")
    return text


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value


def _as_options(value: Any) -> Any:
    """A map, or KEY=VALUE as on the command line."""
    if isinstance(value, dict) and (key := next((key for key in value if isinstance(value[key], list | dict)), None)):
        raise ValueError(
            f"an option is text, so quote the value of {key}; values to try in turn go under a sweep's matrix"
        )
    pairs = _as_list(value)
    if not isinstance(pairs, list) or not all(isinstance(pair, str) for pair in pairs):
        return value
    options: dict[str, str] = {}
    for key, equals, text in (pair.partition("=") for pair in pairs):
        if not key.strip() or not equals:
            raise ValueError("write each one as KEY=VALUE")
        if options.setdefault(key.strip(), text) != text:
            raise ValueError(f"{key} is given twice, with different values")
    return options


def _check_precision(spelling: str) -> str:
    if precision_name(spelling) not in PRECISIONS:
        raise ValueError(f"choose from {', '.join(PRECISIONS)}")
    return precision_name(spelling)


def _check_robots(given: Any) -> Any:
    text = str(given).strip().lower()
    if text != "auto" and not (text.isdecimal() and 1 <= int(text) <= MOST_ROBOTS):
        raise ValueError(f"give auto, or a number from 1 to {MOST_ROBOTS}")
    return text if text == "auto" else int(text)


def _check_link(given: Any) -> str:
    return str(
        Link.parse(
            ",".join(f"{key}={value}" for key, value in given.items()) if isinstance(given, dict) else str(given)
        )
    )


Text = Annotated[str, BeforeValidator(_as_text), AfterValidator(_check_text)]
Positive = Annotated[float, Field(gt=0, le=1e6)]
Count = Annotated[int, Field(ge=1, le=MAX_REQUESTS), WHOLE]


class Settings(Model):
    """A value of None means the default."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        # A job and a sweep file may write the options as their flag is written.
        return {"options" if key == "option" else key: value for key, value in given.items() if value is not None}


class Spec(Settings):
    policy: Annotated[
        Text | None,
        Setting(
            "Policy",
            "demo, FILE.py or FILE.py:FUNCTION, or a LeRobot checkpoint's folder or Hugging Face id.",
            "POLICY",
            commands=("run", "host"),
        ),
    ] = None
    url: Annotated[
        Text | None,
        Setting("URL", "The server's address, such as ws://127.0.0.1:8000.", "URL", None, ("attach",), False),
    ] = None
    api: Annotated[
        Text | None,
        Setting(
            "API", "The kind of server, such as openpi, gr00t, openvla or triton.", "NAME", None, ("attach",), False
        ),
    ] = None
    launch: Annotated[
        Text | None,
        Setting(
            "Launch", "Start the server with this command, and stop it after.", "COMMAND", None, ("attach",), False
        ),
    ] = None
    pid: Annotated[
        Annotated[int, Field(ge=1, lt=2**31)] | None,
        Setting("PID", "The running server's process, so that M can be read.", "PID", None, ("attach",), False),
    ] = None
    checkpoint: Annotated[
        list[Text],
        BeforeValidator(_as_list),
        Field(max_length=64),
        Setting("Checkpoint", "The weights. Repeat it to add a base model or an encoder.", "PATH", None, _EVERYWHERE),
    ] = []
    options: Annotated[
        dict[Text, Annotated[str, BeforeValidator(_as_text)]],
        BeforeValidator(_as_options),
        Setting("Options", "A setting of the policy's own. Repeat it for several.", "KEY=VALUE", None, _EVERYWHERE),
    ] = {}
    device: Annotated[
        Text,
        Setting("Device", "auto, cpu, cuda:N or a GPU's UUID.", "DEVICE", None, _EVERYWHERE, changes_figures=False),
    ] = "auto"
    python: Annotated[
        Text | None,
        Setting("Python", "The policy's own interpreter or environment.", "PATH", None, ("run", "host"), False),
    ] = None
    timeout: Annotated[
        Positive, Setting("Timeout", "How long one timed request may take.", "SECONDS", changes_figures=False)
    ] = 120
    startup_timeout: Annotated[
        Positive,
        Setting(
            "Startup timeout",
            "How long loading may take, and again the first request.",
            "SECONDS",
            commands=_EVERYWHERE,
            changes_figures=False,
        ),
    ] = 600
    shared_gpu: Annotated[bool, Setting("Shared GPU", "Measure even if other processes keep the GPU busy.")] = False

    protocol: Annotated[
        Text | dict[str, JsonValue] | None,
        Setting(
            "Protocol",
            "What the robot sends: a YAML file, or a preset such as robotwin or openpi-droid.",
            "FILE|PRESET",
            _WORKLOAD,
            _EVERYWHERE,
        ),
    ] = None
    episodes: Annotated[
        Text | None,
        Setting("Episodes", "Replay these: a LeRobot dataset or its hub id, or HDF5 or .npz files.", "PATH", _WORKLOAD),
    ] = None
    precision: Annotated[
        Annotated[str, AfterValidator(_check_precision)] | None,
        Setting("Precision", "fp32, bf16 or fp16.", "NAME", _WORKLOAD, _EVERYWHERE),
    ] = None
    steps: Annotated[
        Count | None, Setting("Steps", "The number of denoising or flow steps.", "N", _WORKLOAD, _EVERYWHERE)
    ] = None
    requests: Annotated[
        Count | None,
        Setting(
            "Requests",
            "Timed requests in each launch. Without it and --launches, the run chooses its own length.",
            "N",
            _WORKLOAD,
        ),
    ] = None
    warmup: Annotated[
        Annotated[int, Field(ge=0, le=100_000), WHOLE] | None,
        Setting("Warm-up", "Send at least this many untimed requests first (20 by default).", "N", _WORKLOAD),
    ] = None
    rate: Annotated[
        Annotated[float, Field(ge=0.001, le=100_000)] | None,
        Setting("Rate", "Send this many requests a second, instead of back to back.", "HZ", _WORKLOAD),
    ] = None
    robots: Annotated[
        Annotated[int | Literal["auto"], BeforeValidator(_check_robots)] | None,
        Setting(
            "Robots",
            "This many at once, each at the rate. With auto, find the most that can be served.",
            "N|auto",
            _WORKLOAD,
        ),
    ] = None
    link: Annotated[
        Annotated[str, BeforeValidator(_check_link)] | None,
        Setting("Link", "Emulate a network, such as rtt=8ms,jitter=3ms,bandwidth=50mbit.", "LINK", _WORKLOAD),
    ] = None
    launches: Annotated[
        Annotated[int, Field(ge=1, le=100), WHOLE] | None,
        Setting("Launches", "Repeat the measurement in this many fresh server processes.", "N", _WORKLOAD),
    ] = None
    max_time: Annotated[
        Positive | None,
        Setting(
            "Time limit",
            "After the first 3 launches, add none that would end later than this (45 s, or 180 s for ab).",
            "SECONDS",
            _WORKLOAD,
        ),
    ] = None

    breakdown: Annotated[
        bool,
        Setting("Breakdown", "Also show where the time and the memory go, from an untimed pass.", commands=("run",)),
    ] = False

    max_p95_ms: Annotated[
        Positive | None,
        Setting(
            "Latency budget",
            "Fail if the 95th-percentile latency is above this.",
            "MS",
            _BUDGETS,
            changes_figures=False,
        ),
    ] = None
    max_memory_gib: Annotated[
        Positive | None,
        Setting(
            "Memory budget", "Fail if loading or running needs more than this.", "GIB", _BUDGETS, changes_figures=False
        ),
    ] = None
    min_d: Annotated[
        Annotated[float, Field(ge=0, le=100)] | None,
        Setting("Least D", "Fail if the deployment score D is below this.", "SCORE", _BUDGETS, changes_figures=False),
    ] = None

    name: Annotated[
        Text | None,
        Setting("Name", "The record's name (the policy's by default).", "NAME", _OUTPUT, changes_figures=False),
    ] = None
    out: Annotated[
        Text | None,
        Setting(
            "Folder", "Where the record and the log go (records/ by default).", "DIR", _OUTPUT, _MEASURING, False, False
        ),
    ] = None
    scoring: Annotated[
        Text | None, Setting("Scoring", "A YAML file with your own anchors and weights for D.", "FILE", _OUTPUT)
    ] = None
    prometheus_file: Annotated[
        Text | None,
        Setting(
            "Prometheus file",
            "Also write the result for node_exporter.",
            "FILE.prom",
            _OUTPUT,
            _MEASURING,
            False,
            False,
        ),
    ] = None

    @model_validator(mode="after")
    def _check_command(self) -> "Spec":
        given = {key for key in SETTINGS if getattr(self, key) != Spec.model_fields[key].default}
        fits = all(self.command in SETTINGS[key].commands for key in given)
        if not fits or not (self.policy or (self.url and self.api)):
            raise ValueError("give either `policy`, as for run, or `url` and `api`, as for attach")
        if self.robots == "auto" and (self.launches or 1) > 1:
            raise ValueError("--robots auto tries each number on one launch, so leave out --launches")
        if self.launch and self.pid:
            raise ValueError("choose one of --launch and --pid")
        if self.url and not self.launch and (self.launches or 1) > 1:
            raise ValueError("--launches needs --launch, to start each fresh server")
        return self

    @property
    def command(self) -> str:
        return "run" if self.policy else "attach"

    def redactor(self) -> Redactor:
        return Redactor(self.options.items(), self.texts_with_secrets())

    def texts_with_secrets(self) -> list[str]:
        url = self.url if not self.url or "://" in self.url else f"any://{self.url}"
        return [text for text in (url, self.launch, self.policy, *self.checkpoint) if text]

    def with_values(self, **values: Any) -> "Spec":
        return read_spec({**self.model_dump(), **values})

    def to_arguments(self) -> list[str]:
        """The command that does the same. Flags use "=", so that no value can pass for one."""
        words = ["vlaprof", self.command, str(self.policy or self.url)]
        for key, value in self.model_dump(exclude_defaults=True, exclude={"policy", "url"}).items():
            values = [f"{name}={text}" for name, text in value.items()] if key == "options" else value
            values = values if isinstance(values, list) else [values]
            words += [flag(key) if each is True else f"{flag(key)}={each}" for each in values]
        return words


def _as_percent(given: Any) -> Any:
    """A bare 0.05 could mean 5% or a twentieth of one, so it is refused."""
    percent = float(str(given).strip().removesuffix("%"))
    if 0 < percent < 1 and "%" not in str(given):
        raise ValueError(f"that is ambiguous. Write {percent * 100:g}% or {percent:g}%")
    return percent


class Rules(Settings):
    """How two records are compared."""

    tolerance: Annotated[
        float,
        Field(ge=0, le=1000),
        BeforeValidator(_as_percent, json_schema_input_type=float | str),
        PlainSerializer(lambda percent: f"{percent:g}%", return_type=str),
        Setting("Tolerance", "How much worse NEW may be, in percent.", "PERCENT", _JUDGING, _COMPARING),
    ] = 5
    stat: Annotated[
        Literal["p95", "p50"],
        Setting("Statistic", "What decides: p95, or p50 for the steadier median.", "p95|p50", _JUDGING, _COMPARING),
    ] = "p95"
    max_action_error: Annotated[
        Annotated[float, Field(ge=0)] | None,
        Setting("Action error", "Fail if the RMSE between the two's actions is above this.", "X", _JUDGING, _COMPARING),
    ] = None
    vary: Annotated[
        list[Text],
        BeforeValidator(_as_list),
        Setting(
            "Compare across", "Compare anyway, across this difference, such as steps.", "KEY", _JUDGING, _COMPARING
        ),
    ] = []


def _settings_of(model: type[Settings]) -> dict[str, Setting]:
    return {
        key: next(each for each in field.metadata if isinstance(each, Setting))
        for key, field in model.model_fields.items()
    }


SETTINGS, RULE_SETTINGS = _settings_of(Spec), _settings_of(Rules)
_SHARED_BY_BOTH_SIDES = ("requests", "launches", "max_time", "out")


def flag(key: str) -> str:
    return "--option" if key == "options" else f"--{key.replace('_', '-')}"


def read_spec(values: Mapping[str, Any]) -> Spec:
    return _read(Spec, values)


def read_rules(values: Mapping[str, Any]) -> Rules:
    return _read(Rules, values)


def _read(model: type[AnyModel], values: Mapping[str, Any]) -> AnyModel:
    try:
        return model.model_validate(dict(values))
    except ValidationError as error:
        problems = str(explain(error, model.model_fields, keys_are_settings=True))
        raise InputError(problems[0].upper() + problems[1:] + "." * (problems[-1] not in ".?")) from error


def read_pair(values: Mapping[str, Any], old: Mapping[str, Any], new: Mapping[str, Any]) -> tuple[Spec, Spec, Rules]:
    """For `ab`: what both sides share with the rules among it, and each side's own. A key may be `options.NAME`."""
    rules = read_rules({key: value for key, value in values.items() if key in RULE_SETTINGS})
    shared = {key: value for key, value in values.items() if key not in RULE_SETTINGS}
    specs = []
    for own in (old, new):
        plain = {key.replace("-", "_"): value for key, value in own.items() if not key.startswith("options.")}
        if unknown := [
            key
            for key in plain
            if key not in (*SETTINGS, "option") and not difflib.get_close_matches(key, SETTINGS, cutoff=0.8)
        ]:
            raise InputError(
                f"There is no setting '{unknown[0]}'. For an option of the policy's own, write options.{unknown[0]}."
            )
        if refused := [key for key in plain if key in _SHARED_BY_BOTH_SIDES]:
            raise InputError(f"Both sides must have the same {flag(refused[0])}, so give it once, for both.")
        dotted = {key.partition(".")[2]: value for key, value in own.items() if key.startswith("options.")}
        options = [read_spec({"policy": "demo", "options": each.get("options")}).options for each in (shared, plain)]
        specs.append(read_spec({**shared, **plain, "options": options[0] | options[1] | dotted}))
    if any(spec.robots for spec in specs):
        raise InputError("The two sides take turns, so there can be no --robots. Measure each with `vlaprof run`.")
    # Whoever sets the sides apart means to compare across whatever follows from that.
    is_meant = any(key not in ("policy", "checkpoint", "name", "python") for key in (*old, *new))
    return specs[0], specs[1], rules.changed(vary=["all"]) if is_meant else rules


def as_label(key: str) -> str:
    """The spelling for someone who filled in a form."""
    return f"“{(SETTINGS | RULE_SETTINGS)[key].label}”"


def respell(message: str, spelling: Spelling) -> str:
    """Messages are written with flags. This gives one to a reader who typed the settings in another way."""
    keys = {flag(key): key for key in SETTINGS | RULE_SETTINGS}

    def spelled(match: re.Match[str]) -> str:
        if spelling == "flag" or (key := keys.get(match[0])) is None:
            return match[0]
        return f"`{key}`" if spelling == "key" else f"“{(SETTINGS | RULE_SETTINGS)[key].label}”"

    # Whatever follows "run: " is a command to be copied.
    text, mark, command = message.partition("run: ")
    return re.sub(r"(?<![\w-])--[a-z][a-z0-9-]*", spelled, text) + mark + command
