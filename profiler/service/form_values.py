"""From what was typed into the form to a job's request, and back."""

from pathlib import Path
from typing import Any

from starlette.datastructures import FormData

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message
from vlaprof.common.privacy import REDACTED, Redactor
from vlaprof.profiler.measure.policy_source import find_policy
from vlaprof.profiler.service import job_form
from vlaprof.profiler.service.job import JobRequest
from vlaprof.profiler.service.job_lines import Pair, read_lines, write_lines
from vlaprof.profiler.service.job_secrets import OPTION_PREFIX, option_pairs
from vlaprof.profiler.service.policy_folder import PolicyFolder
from vlaprof.profiler.spec.rules import RULE_SETTINGS, read_rules
from vlaprof.profiler.spec.run import SETTINGS, Spec, read_spec
from vlaprof.profiler.spec.search import SEARCH_SETTINGS, Search
from vlaprof.profiler.spec.setting import read_settings
from vlaprof.profiler.spec.values import as_list

FormValues = dict[str, list[str]]
"""The texts of each field, by its key."""

_FIELDS_OF_PAIRS = ("options", "new_settings")
_OPTION_KEYS = ("option", "options")
_NONE = "none"
"""In a field of NEW's weights, where an empty one means OLD's."""


def values_of_form(form: FormData) -> FormValues:
    values = {}
    for key in form:
        texts = [str(text).strip() for text in form.getlist(key)]
        values[key] = [text for text in texts if text]
    return values


def values_of_request(request: JobRequest) -> FormValues:
    given = request.model_dump(exclude_defaults=True, exclude={"new"})
    given["checkpoint"], given["base"] = request.checkpoint[:1], request.checkpoint[1:]
    given["options"] = write_lines(request.options.items())
    if request.new is not None:
        given |= _fields_of_new(request)
    # These have one field each, which takes them with commas between.
    for key in given.keys() & {"speedups", "try_steps"}:
        given[key] = _as_typed(given[key])
    in_the_forms_order = [key for key in job_form.labels() if given.get(key) not in (None, "", [])]
    return {key: _texts(given[key]) for key in in_the_forms_order}


def _fields_of_new(request: JobRequest) -> dict[str, Any]:
    new = dict(request.new or {})
    fields: dict[str, Any] = {"new_policy": new.pop("policy", None)}
    if "checkpoint" in new:
        weights = as_list(new.pop("checkpoint")) or [_NONE]
        fields["new_checkpoint"] = weights[:1]
        fields["new_base"] = weights[1:]
        if not weights[1:] and _may_have_a_base(request):
            fields["new_base"] = _NONE
    if new.get("training_step") is not None:
        fields["new_training_step"] = str(new.pop("training_step"))
    options = new.pop("options", None)
    pairs = options.items() if isinstance(options, dict) else option_pairs(options)
    settings = {OPTION_PREFIX + name: value for name, value in pairs} | new
    fields["new_settings"] = write_lines((key, _as_typed(value)) for key, value in settings.items())
    # A policy can be compared with itself. The form knows that it is a comparison only if NEW has some value.
    if not any(fields.values()):
        fields["new_policy"] = request.policy
    return fields


def _may_have_a_base(request: JobRequest) -> bool:
    if _is_a_policy_file(request):
        return len(request.checkpoint) > 1
    return bool(request.checkpoint)


def _is_a_policy_file(spec: Spec) -> bool:
    return str(spec.policy).partition(":")[0].endswith(".py")


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [repr(item).removesuffix(".0") if isinstance(item, float) else _as_typed(item) for item in items]


def _as_typed(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return ",".join(map(str, value)) or _NONE
    if isinstance(value, dict):
        return ",".join(f"{key}={each}" for key, each in value.items())
    return str(value)


def values_without_secrets(values: FormValues) -> FormValues:
    """For a form that is refused and shown again. A line that has no secret stays as it was typed."""
    public = dict(values)
    for key in _FIELDS_OF_PAIRS:
        lines = "\n".join(values.get(key, [])).split("\n")
        redactor = Redactor(pair for line in lines for pair in _pairs_even_if_malformed(line))
        public[key] = ["\n".join(_without_secrets(line, redactor) for line in lines)]
    return public


def _pairs_even_if_malformed(line: str) -> list[Pair]:
    try:
        pairs = read_lines(line, label="")
    except InputError:
        pairs = option_pairs(line.strip())
    # In `options=KEY=VALUE`, it is KEY that shows a secret.
    return [_option_inside(value) if key.lstrip("-") in _OPTION_KEYS else (key, value) for key, value in pairs]


def _option_inside(text: str) -> Pair:
    name, _, value = text.partition("=")
    return OPTION_PREFIX + name, value


def _without_secrets(line: str, redactor: Redactor) -> str:
    if "=" not in line:
        return redactor.hide(line)
    public = []
    for key, value in _pairs_even_if_malformed(line):
        public += redactor.publish({key: value}).items()
    if not any(REDACTED in value for _, value in public):
        return line
    # Quotes would settle a line that was refused for being in doubt.
    if len(public) == 1:
        return "=".join(public[0])
    return write_lines(public)


def request_from(values: FormValues, policies: PolicyFolder | None = None) -> JobRequest:
    """`policies` shows which of a LeRobot policy's checkpoints are its bases."""
    for texts in values.values():
        if any(REDACTED in text for text in texts):
            raise InputError(f"The service never shows a secret. Type it again in place of {REDACTED}.")
    known = job_form.labels()
    given: dict[str, Any] = {key: texts[0] for key, texts in values.items() if texts and key in known}
    given["policy"] = given.get("typed_policy") or given.get("policy")
    if not given["policy"]:
        raise InputError(message("Choose a {--policy}."))
    given["checkpoint"] = [*values.get("checkpoint", []), *values.get("base", [])]
    given["vary"] = values.get("vary", [])
    given["options"] = _once_each(_lines_of(values, "options"), known["options"])
    spec = read_spec({key: value for key, value in given.items() if key in SETTINGS})
    rules = read_rules({key: value for key, value in given.items() if key in RULE_SETTINGS})
    settings = spec.model_dump(exclude_defaults=True) | rules.model_dump(exclude_defaults=True)
    search = read_settings(Search, {key: value for key, value in given.items() if key in SEARCH_SETTINGS})
    settings |= search.model_dump(exclude_defaults=True)
    new = _new_side(values, spec, policies)
    return read_settings(JobRequest, settings | {"new": new or None, "optimize": "optimize" in given})


def _lines_of(values: FormValues, key: str) -> list[Pair]:
    return read_lines("\n".join(values.get(key, [])), job_form.labels()[key])


def _once_each(pairs: list[Pair], label: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise InputError(f"“{label}” gives {key} twice, with different values.")
    return found


def _new_side(values: FormValues, old: Spec, policies: PolicyFolder | None) -> dict[str, Any]:
    pairs = [_with_the_usual_key(key, value) for key, value in _lines_of(values, "new_settings")]
    for key in ("policy", "checkpoint", "training_step"):
        pairs += [(key, text) for text in values.get(f"new_{key}", [])]
    new: dict[str, Any] = {}
    for key, value in _once_each(pairs, "NEW settings").items():
        # An option may be empty. An empty setting takes its default, as an empty field does.
        new[key] = value if value or key.startswith(OPTION_PREFIX) else None
    if "checkpoint" in new or values.get("new_base"):
        old_main, old_bases = _main_and_bases(old, values, policies)
        main = [new["checkpoint"] or _NONE] if "checkpoint" in new else old_main
        weights = [name for name in [*main, *(values.get("new_base") or old_bases)] if name != _NONE]
        new["checkpoint"] = weights[0] if len(weights) == 1 else weights
    # OLD's step would put other weights at the wrong place in the trends.
    if old.training_step is not None and (new.get("policy", old.policy) != old.policy or "checkpoint" in new):
        new.setdefault("training_step", None)
    return new


def _with_the_usual_key(key: str, value: str) -> Pair:
    """People write `options=ms=9` for `options.ms=9`, and a setting as its flag."""
    setting, dot, name = key.partition(".")
    setting = setting.removeprefix("--").replace("-", "_")
    if setting not in _OPTION_KEYS:
        return setting + dot + name, value
    if not dot:
        name, equals, value = value.partition("=")
        if not equals:
            name = ""
    if not name.strip():
        raise InputError("In “NEW settings”, write an option of the policy's own as options.KEY=VALUE.")
    return OPTION_PREFIX + (name if dot else name.strip()), value


def _main_and_bases(old: Spec, values: FormValues, policies: PolicyFolder | None) -> tuple[list[str], list[str]]:
    """Of OLD's checkpoints. A LeRobot policy is weights itself, so its first checkpoint may be a base too."""
    main = values.get("checkpoint", [])[:1]
    bases = old.checkpoint[len(main) :]
    if not main or policies is None or _is_a_policy_file(old):
        return main, bases
    confined = policies.confine(old)
    if Path(find_policy(confined).named_as) == Path(confined.checkpoint[0]):
        return main, bases
    return [], list(old.checkpoint)
