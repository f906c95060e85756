"""The settings of a run."""

import json
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from vlaprof.common.errors import InputError
from vlaprof.common.messages import as_flag, as_key, message
from vlaprof.common.privacy import Redactor
from vlaprof.common.validation import WHOLE, ConflictError
from vlaprof.profiler.spec.setting import Setting, Settings, read_settings, settings_of
from vlaprof.profiler.spec.settings_file import SettingsFile, SettingsOrigin, read_settings_file
from vlaprof.profiler.spec.values import (
    ClientKindName,
    Count,
    LinkText,
    OptionValue,
    Positive,
    PrecisionName,
    RobotCount,
    SpeedupNames,
    Text,
    as_list,
    as_options,
)
from vlaprof.protocols.speedups import SPEEDUPS, Tuning

_EVERYWHERE = ("run", "attach", "host")
_WORKLOAD = "Workload"
_BUDGETS = "Budgets (exit 1 unless met)"
_OUTPUT = "Output"


def _as_protocol(given: Any) -> Any:
    """A record's command spells a protocol that was given as a map in JSON."""
    if not isinstance(given, str) or not re.match(r'\s*\{\s*["}]', given):
        return given
    try:
        return json.loads(given)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


class Spec(Settings):
    policy: Annotated[
        Text | None,
        Setting(
            label="Policy",
            help="demo, FILE.py or FILE.py:FUNCTION, or a LeRobot checkpoint's folder or Hugging Face id.",
            metavar="POLICY",
            commands=("run", "host"),
        ),
    ] = None
    url: Annotated[
        Text | None,
        Setting(
            label="URL",
            help="The server's address, such as ws://127.0.0.1:8000.",
            metavar="URL",
            commands=("attach",),
            for_jobs=False,
        ),
    ] = None
    api: Annotated[
        Text | None,
        Setting(
            label="API",
            help="The kind of server, such as openpi, gr00t, openvla or triton.",
            metavar="NAME",
            commands=("attach",),
            for_jobs=False,
        ),
    ] = None
    launch: Annotated[
        Text | None,
        Setting(
            label="Launch",
            help="Start the server with this command, and stop it after.",
            metavar="COMMAND",
            commands=("attach",),
            for_jobs=False,
        ),
    ] = None
    pid: Annotated[
        Annotated[int, Field(ge=1, lt=2**31)] | None,
        Setting(
            label="PID",
            help="The running server's process, so that M can be read.",
            metavar="PID",
            commands=("attach",),
            for_jobs=False,
        ),
    ] = None
    settings: Annotated[
        SettingsOrigin | None,
        Setting(
            label="Settings file",
            help="Read settings from this file. Flags override it.",
            metavar="FILE.yaml",
            commands=("run", "host"),
            for_jobs=False,
            changes_figures=False,
        ),
    ] = None
    checkpoint: Annotated[
        list[Text],
        BeforeValidator(as_list),
        Field(max_length=64),
        Setting(
            label="Checkpoint",
            help="The weights. Repeat it to add a base model or an encoder.",
            metavar="PATH",
            commands=_EVERYWHERE,
        ),
    ] = []
    options: Annotated[
        dict[Text, OptionValue],
        BeforeValidator(as_options),
        Setting(
            label="Options",
            help="A setting of the policy's own. Repeat it for several.",
            metavar="KEY=VALUE",
            commands=_EVERYWHERE,
        ),
    ] = {}
    device: Annotated[
        Text,
        Setting(
            label="Device",
            help="auto, cpu, cuda:N or a GPU's UUID.",
            metavar="DEVICE",
            commands=_EVERYWHERE,
            changes_figures=False,
        ),
    ] = "auto"
    python: Annotated[
        Text | None,
        Setting(
            label="Python",
            help="The policy's own interpreter or environment.",
            metavar="PATH",
            commands=("run", "host"),
            for_jobs=False,
        ),
    ] = None
    timeout: Annotated[
        Positive,
        Setting(label="Timeout", help="How long one timed request may take.", metavar="SECONDS", changes_figures=False),
    ] = 120
    startup_timeout: Annotated[
        Positive,
        Setting(
            label="Startup timeout",
            help="How long loading may take, and again the first request.",
            metavar="SECONDS",
            commands=_EVERYWHERE,
            changes_figures=False,
        ),
    ] = 600
    shared_gpu: Annotated[
        bool, Setting(label="Shared GPU", help="Measure even if other processes keep the GPU busy.")
    ] = False
    protocol: Annotated[
        Text | dict[str, JsonValue] | None,
        BeforeValidator(_as_protocol),
        Setting(
            label="Protocol",
            help="What the robot sends: a YAML file, or a preset such as robotwin or openpi-droid.",
            metavar="FILE|PRESET",
            panel=_WORKLOAD,
            commands=_EVERYWHERE,
        ),
    ] = None
    episodes: Annotated[
        Text | None,
        Setting(
            label="Episodes",
            help="Replay these: a LeRobot dataset or its hub id, or HDF5 or .npz files.",
            metavar="PATH",
            panel=_WORKLOAD,
        ),
    ] = None
    precision: Annotated[
        PrecisionName | None,
        Setting(label="Precision", help="fp32, bf16 or fp16.", metavar="NAME", panel=_WORKLOAD, commands=_EVERYWHERE),
    ] = None
    steps: Annotated[
        Count | None,
        Setting(label="Steps", help="The number of denoising or flow steps.", panel=_WORKLOAD, commands=_EVERYWHERE),
    ] = None
    control_hz: Annotated[
        Annotated[float, Field(gt=0, le=100_000)] | None,
        Setting(
            label="Control rate",
            help="The robot's control rate. The result then says whether the policy keeps up.",
            metavar="HZ",
            panel=_WORKLOAD,
            commands=_EVERYWHERE,
        ),
    ] = None
    execution_horizon: Annotated[
        Count | None,
        Setting(
            label="Execution horizon",
            help="How many actions the robot executes before it asks again.",
            panel=_WORKLOAD,
            commands=_EVERYWHERE,
        ),
    ] = None
    threads: Annotated[
        Annotated[int, Field(ge=1, le=1024), WHOLE] | None,
        Setting(label="Threads", help="How many threads the policy computes with.", commands=("run", "host")),
    ] = None
    speedups: Annotated[
        SpeedupNames,
        Setting(
            label="Speed-ups",
            help=f"Apply these to the unchanged policy: {', '.join(SPEEDUPS)}.",
            metavar="A,B",
            commands=("run", "host"),
        ),
    ] = []
    requests: Annotated[
        Count | None,
        Setting(
            label="Requests",
            help=message("Timed requests in each launch. Without it and {--launches}, the run chooses its own length."),
            panel=_WORKLOAD,
            in_ab="both_sides",
        ),
    ] = None
    warmup: Annotated[
        Annotated[int, Field(ge=0, le=100_000), WHOLE] | None,
        Setting(
            label="Warm-up", help="Send at least this many untimed requests first (20 by default).", panel=_WORKLOAD
        ),
    ] = None
    rate: Annotated[
        Annotated[float, Field(ge=0.001, le=100_000)] | None,
        Setting(
            label="Rate",
            help="Send this many requests a second, instead of back to back.",
            metavar="HZ",
            panel=_WORKLOAD,
        ),
    ] = None
    robots: Annotated[
        RobotCount | None,
        Setting(
            label="Robots",
            help="This many at once, each at the rate. With auto, find the most that can be served.",
            metavar="N|auto",
            panel=_WORKLOAD,
            in_ab="never",
        ),
    ] = None
    link: Annotated[
        LinkText | None,
        Setting(
            label="Link",
            help="Emulate a network, such as rtt=8ms,jitter=3ms,bandwidth=50mbit.",
            metavar="LINK",
            panel=_WORKLOAD,
        ),
    ] = None
    action_queue: Annotated[
        bool,
        Setting(
            label="Action queue",
            help="Declare that the policy answers from an action queue, which a reset empties.",
            panel=_WORKLOAD,
        ),
    ] = False
    fresh_replies: Annotated[
        bool,
        Setting(
            label="Fresh replies",
            help="Declare that every request runs the model, with no queue and no work in the background.",
            panel=_WORKLOAD,
        ),
    ] = False
    launches: Annotated[
        Annotated[int, Field(ge=1, le=100), WHOLE] | None,
        Setting(
            label="Launches",
            help="Repeat the measurement in this many fresh server processes.",
            panel=_WORKLOAD,
            in_ab="both_sides",
        ),
    ] = None
    max_time: Annotated[
        Positive | None,
        Setting(
            label="Time limit",
            help="End by then, with what has been measured. Without it, a quick policy takes about 20 s, and a "
            "slow one as long as 200 requests need. ab tries for about 3 minutes to reach a verdict.",
            metavar="SECONDS",
            panel=_WORKLOAD,
            in_ab="both_sides",
        ),
    ] = None
    breakdown: Annotated[
        bool,
        Setting(
            label="Breakdown",
            help="Also show where the time and the memory go, from an untimed pass.",
            commands=("run",),
        ),
    ] = False
    action_samples: Annotated[
        Annotated[int, Field(ge=1, le=1000), WHOLE] | None,
        Setting(
            label="Action samples",
            help=message("Keep the actions for this many observations. {--max-action-error} needs 32, and sets that."),
            panel=_WORKLOAD,
            in_ab="both_sides",
        ),
    ] = None
    max_p95_ms: Annotated[
        Positive | None,
        Setting(
            label="Latency budget",
            help="Fail if the 95th-percentile latency is above this.",
            metavar="MS",
            panel=_BUDGETS,
            changes_figures=False,
            in_ab="never",
        ),
    ] = None
    max_memory_gib: Annotated[
        Positive | None,
        Setting(
            label="Memory budget",
            help="Fail if loading or running needs more than this.",
            metavar="GIB",
            panel=_BUDGETS,
            changes_figures=False,
            in_ab="never",
        ),
    ] = None
    min_d: Annotated[
        Annotated[float, Field(ge=0, le=100)] | None,
        Setting(
            label="Least D",
            help="Fail if the deployment score D is below this.",
            metavar="SCORE",
            panel=_BUDGETS,
            changes_figures=False,
            in_ab="never",
        ),
    ] = None
    must_keep_up: Annotated[
        ClientKindName | None,
        Setting(
            label="Must keep up",
            help="Fail unless a client of this kind is shown to keep up with the control rate.",
            metavar="blocking|asynchronous",
            panel=_BUDGETS,
            changes_figures=False,
            in_ab="never",
        ),
    ] = None
    name: Annotated[
        Text | None,
        Setting(
            label="Name",
            help="The record's name (the policy's by default).",
            metavar="NAME",
            panel=_OUTPUT,
            changes_figures=False,
        ),
    ] = None
    training_run: Annotated[
        Text | None,
        Setting(
            label="Training run",
            help="The training run that the checkpoint comes from. Trends draws a line for each.",
            metavar="NAME",
            panel=_OUTPUT,
        ),
    ] = None
    training_step: Annotated[
        Annotated[int, Field(ge=0, le=10**12), WHOLE] | None,
        Setting(label="Training step", help="The training step at which the checkpoint was saved.", panel=_OUTPUT),
    ] = None
    out: Annotated[
        Text | None,
        Setting(
            label="Folder",
            help="Where the record and the log go (records/ by default).",
            metavar="DIR",
            panel=_OUTPUT,
            for_jobs=False,
            changes_figures=False,
            in_ab="both_sides",
        ),
    ] = None
    sign_key: Annotated[
        Text | None,
        Setting(
            label="Signing key",
            help="Sign the record with this SSH key, or with the key in ssh-agent whose .pub file this is.",
            metavar="FILE",
            panel=_OUTPUT,
            for_jobs=False,
            changes_figures=False,
            in_ab="both_sides",
        ),
    ] = None
    scoring: Annotated[
        Text | None,
        Setting(
            label="Scoring", help="A YAML file with your own anchors and weights for D.", metavar="FILE", panel=_OUTPUT
        ),
    ] = None
    prometheus_file: Annotated[
        Text | None,
        Setting(
            label="Prometheus file",
            help="Also write the result for node_exporter.",
            metavar="FILE.prom",
            panel=_OUTPUT,
            for_jobs=False,
            changes_figures=False,
            in_ab="never",
        ),
    ] = None

    @model_validator(mode="after")
    def _check_the_settings_agree(self) -> "Spec":
        names_a_policy = self.policy or (self.url and self.api)
        if not names_a_policy or any(self.command not in SETTINGS[key].commands for key in self.given()):
            raise ValueError("give either `policy`, as for run, or `url` and `api`, as for attach")
        has_several_launches = (self.launches or 1) > 1
        if self.robots == "auto" and has_several_launches:
            raise ConflictError(message("{--robots} auto tries each number on one launch, so leave out {--launches}"))
        if self.action_queue and self.fresh_replies:
            raise ConflictError(message("choose one of {--action-queue} and {--fresh-replies}"))
        if self.launch and self.pid:
            raise ConflictError(message("choose one of {--launch} and {--pid}"))
        if has_several_launches and not self.starts_its_server:
            raise ConflictError(message("{--launches} needs {--launch}, to start each fresh server"))
        return self

    @property
    def command(self) -> str:
        return "run" if self.policy else "attach"

    @property
    def starts_its_server(self) -> bool:
        return bool(self.policy or self.launch)

    @property
    def tuning(self) -> Tuning:
        return Tuning(threads=self.threads, speedups=tuple(self.speedups))

    def given(self) -> list[str]:
        """The keys of the settings that are not at their defaults."""
        return [key for key, field in Spec.model_fields.items() if getattr(self, key) != field.default]

    def redactor(self) -> Redactor:
        return Redactor(self.options.items(), self.texts_with_secrets())

    def texts_with_secrets(self) -> list[str]:
        url = self.url
        if url and "://" not in url:
            url = f"any://{url}"
        return [text for text in (url, self.launch, self.policy, *self.checkpoint) if text]

    def with_values(self, **values: Any) -> "Spec":
        return read_settings(Spec, {**self.model_dump(), **values})

    def to_arguments(self) -> list[str]:
        """The command that does the same. A settings file's values are spelt out in it, and no key is named."""
        words = ["vlaprof", self.command, str(self.policy or self.url)]
        left_out = {"policy", "url", "settings", "sign_key"}
        for key, value in self.model_dump(exclude_defaults=True, exclude=left_out).items():
            words += _as_arguments(key, value)
        return words


SETTINGS = settings_of(Spec)


def read_spec(values: Mapping[str, Any]) -> Spec:
    """Those of `values` that are not None override the settings file that they name. Options do so one by one."""
    path = values.get("settings")
    if not isinstance(path, str | os.PathLike):
        return read_settings(Spec, values)
    file = checked_settings_file(path)
    given = {key: value for key, value in values.items() if value is not None}
    spec = read_settings(Spec, {**file.values, **given, "settings": file.origin})
    options_in_file = file.values.get("options", {})
    options = options_in_file | spec.options
    return spec.changed(options=options, settings=file.origin.changed(options_overridden=options != options_in_file))


def checked_settings_file(path: str | os.PathLike[str]) -> SettingsFile:
    """With each value as a spec holds it."""
    file = read_settings_file(path)
    for key in file.values:
        if key in ("policy", "settings") or (key in SETTINGS and "run" not in SETTINGS[key].commands):
            raise InputError(f"{path} cannot hold `{key}`. Give that with the command.")
    try:
        spec = read_settings(Spec, {**file.values, "policy": "demo"})
    except InputError as error:
        raise InputError(f"{path}: {error.message.spelled(as_key)}") from error
    return file.changed(values={key: getattr(spec, key) for key in file.values})


def _as_arguments(key: str, value: Any) -> list[str]:
    """A flag is joined to its value by "=", so that no value can pass for a flag."""
    flag = as_flag(key)
    if value is True:
        return [flag]
    if key == "options":
        return [f"{flag}={name}={text}" for name, text in value.items()]
    if key == "speedups":
        return [f"{flag}={','.join(value)}"]
    if isinstance(value, dict):
        return [f"{flag}={json.dumps(value)}"]
    if isinstance(value, list):
        return [f"{flag}={item}" for item in value]
    return [f"{flag}={value}"]
