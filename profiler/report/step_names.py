"""What a checkpoint's path or a record's name says of its place in a training run, where that is unambiguous.

A number counts only if a word or a trainer's layout says what it is. In `octo-27m` and `seed/1`, nothing does.
"""

import re
from dataclasses import dataclass
from typing import Literal

Unit = Literal["step", "epoch", "checkpoint"]
"""A checkpoint's number gives the order, and may be no step: Accelerate counts its saves."""

_START = r"(?<![a-z])"
_END = r"(?![a-z0-9]|\.\d)"
_NUMBER = rf"(?P<digits>\d{{1,12}})(?P<suffix>[km]?){_END}"
# A date is no count, and `ckpt-93m` is a model's size.
_PLAIN_NUMBER = rf"(?!20\d{{6}})(?P<digits>\d{{1,9}})(?P<suffix>k?){_END}"
_OTHER_KINDS_OF_STEP = ("n", "num", "max", "time", "action", "obs", "flow", "denoise", "denoising", "diffusion",
                        "inference", "sampling", "warmup")  # fmt: skip
_NOT_ANOTHER_KIND = "".join(rf"(?<!{_START}{word}[-_])" for word in _OTHER_KINDS_OF_STEP)
_STEP = re.compile(rf"{_START}{_NOT_ANOTHER_KIND}(?:global_?)?(?:step|iter|iteration)[-_= ]?{_NUMBER}", re.I)
_EPOCH = re.compile(rf"{_START}{_NOT_ANOTHER_KIND}epoch[-_= ]?{_NUMBER}", re.I)
_MARKS: tuple[tuple[Unit, re.Pattern[str]], ...] = (
    ("step", _STEP),
    ("step", re.compile(rf"^checkpoint-{_PLAIN_NUMBER}$")),  # Transformers
    ("step", re.compile(rf"--{_PLAIN_NUMBER}_(?:chkpt|checkpoint)")),  # OpenVLA
    ("epoch", _EPOCH),
    ("checkpoint", re.compile(rf"{_START}(?:checkpoint|ckpt)[-_]?{_PLAIN_NUMBER}", re.I)),
)
# Elsewhere than in a folder of checkpoints, `steps_4` may be the number of denoising steps.
_STEPS = re.compile(rf"^steps[-_]?{_NUMBER}", re.I)
_BARE_NUMBER = re.compile(r"(?P<digits>[0-9]{1,9})(?:\.[a-z]+)?")
_METRIC = re.compile(
    rf"{_START}(?:[a-z]+_)*(?:loss|acc|accuracy|score|success|success_rate|reward|error|mse)[=_]?-?(?:\d*\.\d+|inf|nan)",
    re.I,
)
_LATEST = re.compile(rf"{_START}(?:last|latest|best|final){_END}", re.I)
_WILDCARDS = re.compile(r"[-_ ]*\*[-_ *]*")
_CHECKPOINT_FOLDERS = ("checkpoints", "checkpoint", "ckpts", "ckpt")
# What LeRobot and Orbax put into a folder that they name by the step.
_INSIDE_A_STEP = ("pretrained_model", "pretrained_model_ema", "params")
_DEEPEST_STEP = 3
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6}


@dataclass(frozen=True)
class Reading:
    number: int
    unit: Unit
    epoch: int | None = None
    """If one is given beside the number."""


def read_path(path: str) -> Reading | None:
    parts = path.split("/")
    for index in _places_for_a_step(parts):
        readings = _readings_at(parts, index)
        if readings:
            return readings[0] if len(set(readings)) == 1 else None
    return None


def read_name(name: str) -> Reading | None:
    """In a name, `step=4` is a sweep's setting."""
    numbers = {_number_in(match) for match in _STEP.finditer(name) if "=" not in match[0]}
    return Reading(numbers.pop(), "step") if len(numbers) == 1 else None


def run_of_name(name: str) -> str:
    return _WILDCARDS.sub("*", _STEP.sub("*", name))


def run_of_path(path: str, known_step: int | None) -> str:
    """What the checkpoints of one run have in common, with * where they differ."""
    parts = path.split("/")
    first_number = None
    for index in _places_for_a_step(parts):
        readings = _readings_at(parts, index)
        is_the_first = first_number is None
        # DeepSpeed under Transformers has the step twice. Another number further up is that of a base model.
        if readings and (is_the_first or readings[0].number == first_number):
            first_number = readings[0].number
            parts[index] = _without_marks(parts[index])
        elif is_the_first and known_step is not None:
            parts[index] = _without_the_step(parts[index], known_step)
    return "/".join(parts)


def _places_for_a_step(parts: list[str]) -> list[int]:
    """From the end of the path. Above a folder of checkpoints, or above `last`, a number belongs to the run's name."""
    places = []
    for index in reversed(range(len(parts))[-_DEEPEST_STEP:]):
        if parts[index] == "checkpoints" or parts[index] == "ckpts":
            break
        places.append(index)
        if _LATEST.fullmatch(parts[index].partition(".")[0]):
            break
    return places


def _readings_at(parts: list[str], index: int) -> list[Reading]:
    """Those of the first kind that the part has."""
    part = parts[index]
    # openpi has the config's and the experiment's names between that folder and the step.
    is_among_checkpoints = any(folder in _CHECKPOINT_FOLDERS for folder in parts[:index][-3:])
    bare = _BARE_NUMBER.fullmatch(part)
    if bare:
        holds_a_model = index + 1 < len(parts) and parts[index + 1] in _INSIDE_A_STEP
        if holds_a_model or (is_among_checkpoints and _looks_like_a_step(bare["digits"])):
            return [Reading(int(bare["digits"]), "step")]
        return []
    marks = _MARKS
    if is_among_checkpoints:
        marks = (("step", _STEPS), *marks)
    epoch_match = _EPOCH.search(part)
    epoch = _number_in(epoch_match) if epoch_match else None
    for unit, mark in marks:
        readings = [Reading(_number_in(match), unit, epoch) for match in mark.finditer(part)]
        if readings:
            return readings
    return []


def _looks_like_a_step(digits: str) -> bool:
    """Unlike a seed, a date or a width, it is padded or round. openpi's last step is one short of round."""
    is_padded = len(digits) >= 5 and digits.startswith("0")
    return is_padded or (int(digits) >= 999 and int(digits) % 100 in (0, 99))


def _without_marks(part: str) -> str:
    if _BARE_NUMBER.fullmatch(part):
        return re.sub(r"^\d+", "*", part)
    for mark in (_STEPS, *(mark for _, mark in _MARKS), _METRIC, _LATEST):
        part = mark.sub("*", part)
    return _WILDCARDS.sub("*", part)


def _without_the_step(part: str, step: int) -> str:
    spellings = f"0*{step}"
    if step and step % 1000 == 0:
        spellings += f"|{step // 1000}k"
    without = re.sub(rf"(?<![a-z0-9.])(?:{spellings}){_END}", "*", part, flags=re.I)
    # `final` in a longer name, as in `lr_final/`, may be what tells two runs apart.
    if _LATEST.fullmatch(part.partition(".")[0]):
        without = _LATEST.sub("*", without, count=1)
    return _WILDCARDS.sub("*", without)


def _number_in(match: re.Match[str]) -> int:
    return int(match["digits"]) * _MULTIPLIERS[match["suffix"].lower()]
