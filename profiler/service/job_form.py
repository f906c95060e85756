"""The fields of the form for a job, which are the spec's settings."""

from dataclasses import dataclass
from functools import cache

from vlaprof.profiler.spec.labels import ALL_SETTINGS, as_label
from vlaprof.profiler.spec.rules import RULE_SETTINGS, Rules
from vlaprof.profiler.spec.run import SETTINGS, Spec
from vlaprof.profiler.spec.search import SEARCH_SETTINGS
from vlaprof.profiler.spec.setting import Setting

_FIRST = (
    "policy", "typed_policy", "checkpoint", "base", "protocol", "device", "options", "breakdown",
    "name", "training_run", "training_step",
)  # fmt: skip
_ONLY_ON_THE_FORM = {
    "typed_policy": Setting(label="Unlisted policy", help="Type one that the list lacks, such as FILE.py:FUNCTION."),
    "base": Setting(label="Base model", help="Further weights that it loads: a base model or an encoder."),
}
_NEW_SIDE = {
    "new_policy": Setting(
        label="NEW policy", help="Leave it as it is to compare two checkpoints or settings of one policy."
    ),
    "new_checkpoint": Setting(label="NEW checkpoint", help="The weights under test. If empty, OLD's."),
    "new_base": Setting(label="NEW base model", help="If empty, OLD's. Write none if NEW needs no base."),
    "new_training_step": Setting(label="NEW training step", help="The step at which NEW's checkpoint was saved."),
    "new_settings": Setting(label="NEW settings", help="One on each line, such as steps=4 or options.cache=on."),
}
_HELP_ON_THE_FORM = {
    "policy": "The demo, a Python file with a load function, or a LeRobot checkpoint.",
    "checkpoint": "The weights that a policy file loads, or another LeRobot checkpoint.",
    "options": "Settings of the policy's own: one KEY=VALUE on each line.",
    "device": "With auto, any free GPU, or else the CPU.",
    "episodes": "A LeRobot dataset, or HDF5 or .npz files, to replay.",
    "vary": "With memory_basis, M is compared even if the two read it differently.",
}
_UNITS = {"MS": "ms", "GIB": "GiB", "HZ": "Hz", "SECONDS": "s", "PERCENT": "%"}
_DEFAULTS = {key: field.default for key, field in (Spec.model_fields | Rules.model_fields).items()} | {
    "optimize": False
}


@dataclass(frozen=True)
class FormField:
    key: str
    label: str
    help: str
    default: str
    is_tick: bool


@cache
def groups() -> dict[str, list[FormField]]:
    """The fields, by the title that they stand under."""
    offered = [key for key, setting in SETTINGS.items() if setting.for_jobs and key not in _FIRST]
    budgets = [key for key in offered if SETTINGS[key].panel == SETTINGS["max_p95_ms"].panel]
    workload = [key for key in offered if SETTINGS[key].panel == SETTINGS["requests"].panel]
    keys_by_title = {
        "What to measure": list(_FIRST),
        "Make it faster": ["optimize", *SEARCH_SETTINGS],
        "Budgets": budgets,
        "Workload": workload,
        "Compare it with a NEW version, in turns": [*_NEW_SIDE, *RULE_SETTINGS],
        "Other settings": [key for key in offered if key not in workload and key not in budgets],
    }
    return {title: [_field(key) for key in keys] for title, keys in keys_by_title.items()}


def labels() -> dict[str, str]:
    """Each field's label, by its key."""
    found = {}
    for fields in groups().values():
        found.update({field.key: field.label for field in fields})
    return found


def _field(key: str) -> FormField:
    setting = (ALL_SETTINGS | _ONLY_ON_THE_FORM | _NEW_SIDE)[key]
    default = _DEFAULTS.get(key)
    label = setting.label
    if setting.metavar in _UNITS:
        label += f", {_UNITS[setting.metavar]}"
    help_text = _HELP_ON_THE_FORM.get(key, setting.help_text(as_label))
    if setting.in_ab == "never":
        help_text += " Leave it empty when comparing."
    return FormField(key, label, help_text, default=str(default or ""), is_tick=default is False)
