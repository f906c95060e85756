"""Replaces the largest parts of a model that can be converted, and goes down into those that cannot."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from vlaprof.common.errors import shortened
from vlaprof.servers.speedups.observing import Function, Observed, wrap
from vlaprof.servers.speedups.subject import Effect, Subject, UnsuitableError

# A smaller part is not worth converting. Repeated layers count together.
_LEAST_SHARE = 0.02
_LEAST_SHARE_OF_ONE_LAYER = 0.05
_LEAST_CALLS_IN_A_LOOP = 4
_LEAST_SHARE_OF_A_LOOP = 0.05


class Replacement(Protocol):
    plain_calls: int

    def __call__(self, original: Function, /, *arguments: Any, **keywords: Any) -> Any:
        """The first call converts the part. Any error then shows that it cannot be converted."""


Replace = Callable[[Observed], Replacement]
"""It raises UnsuitableError for a part that is known beforehand not to suit."""


@dataclass
class _Nesting:
    is_inside_a_part: bool = False


class _Trial:
    """A part with its replacement installed. It is on trial for one request, and then kept or undone."""

    def __init__(self, part: Observed, replacement: Replacement, nesting: _Nesting) -> None:
        self.part = part
        self.replacement = replacement
        self.is_kept = False
        self.has_run = False
        self.problem: str | None = None
        self._nesting = nesting
        self.undo = wrap(part.site, self._call)

    def _call(self, original: Function, /, *arguments: Any, **keywords: Any) -> Any:
        # A part that is also called from within another belongs to that one's conversion.
        if self._nesting.is_inside_a_part or self.problem:
            return original(*arguments, **keywords)
        self._nesting.is_inside_a_part = True
        try:
            self.has_run = True
            return self.replacement(original, *arguments, **keywords)
        except Exception as error:
            if self.is_kept:
                raise
            self.problem = in_few_words(error)
            return original(*arguments, **keywords)
        finally:
            self._nesting.is_inside_a_part = False


def replace_parts(subject: Subject, replace: Replace) -> Effect:
    request = subject.observe()
    worthwhile = _worthwhile_parts(request)
    nesting = _Nesting()
    kept: list[_Trial] = []
    problems: dict[Observed, str] = {}
    tried: set[Observed] = set()
    waiting = list(request.children)
    while waiting:
        trials = []
        while waiting:
            part = waiting.pop(0)
            if part in tried or part not in worthwhile:
                continue
            tried.add(part)
            try:
                trials.append(_Trial(part, replace(part), nesting))
            except UnsuitableError as error:
                problems[part] = str(error)
                waiting += part.children
        if trials:
            subject.run_request()
        for trial in trials:
            if trial.has_run and trial.problem is None:
                trial.is_kept = True
                kept.append(trial)
                continue
            trial.undo()
            if trial.problem:
                problems[trial.part] = trial.problem
                waiting += trial.part.children
    for part, problem in problems.items():
        print(f"{part.site.path} is not converted as a whole: {problem}")
    if not kept:
        raise UnsuitableError(_why_nothing_was_converted(problems))
    return Effect(
        parts=list(dict.fromkeys(trial.part.site.path for trial in kept)),
        time_share=_share_of(request, [trial.part for trial in kept]),
        count_plain_calls=lambda: sum(trial.replacement.plain_calls for trial in kept),
    )


def refuse_what_varies(part: Observed) -> None:
    """Such a part would have to be converted again and again."""
    if part.keeps_state:
        raise UnsuitableError("its attributes, or variables that it reads, change from one request to the next")
    if part.takes_the_instruction:
        raise UnsuitableError("it takes the instruction as text")


def refuse_a_loop(part: Observed) -> None:
    """A compiler would unroll a sampler's loop, and take as many times longer for the same gain."""
    layers = [inner for inner in part.descendants() if inner.site.kind == "module" and not inner.children]
    layers = [layer for layer in layers if list(layer.site.holder.parameters())]
    repeated = [layer for layer in layers if layer.calls >= _LEAST_CALLS_IN_A_LOOP * part.calls]
    repeated_s = sum(layer.time_s for layer in repeated)
    if repeated_s > _LEAST_SHARE_OF_A_LOOP * sum(layer.time_s for layer in layers):
        raise UnsuitableError("it runs the same layers in a loop")


def in_few_words(error: BaseException) -> str:
    """The libraries wrap the cause in pages of advice."""
    if isinstance(error, UnsuitableError):
        return str(error)
    while error.__cause__:
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    return shortened(f"{type(error).__name__}: {first_line}").rstrip(".")


def _worthwhile_parts(request: Observed) -> set[Observed]:
    time_by_path_s: dict[str, float] = defaultdict(float)
    for part in request.descendants():
        time_by_path_s[part.site.path] += part.time_s
    model_s = sum(part.time_s for part in request.children)
    worthwhile = set()
    for part in request.descendants():
        if part.children and time_by_path_s[part.site.path] >= _LEAST_SHARE * model_s:
            worthwhile.add(part)
        if part.time_s >= _LEAST_SHARE_OF_ONE_LAYER * model_s:
            worthwhile.add(part)
    return worthwhile


def _share_of(request: Observed, parts: Iterable[Observed]) -> float:
    """A part that also runs inside another is left out, so this is never too high."""
    inner = {each for part in parts for each in part.descendants()}
    return round(sum(part.time_s for part in parts if part not in inner) / request.time_s, 3)


def _why_nothing_was_converted(problems: dict[Observed, str]) -> str:
    if not problems:
        return "no part of the model takes enough time"
    innermost, problem = list(problems.items())[-1]
    return f"no part of the model could be converted. The log has each reason; for {innermost.site.path}, {problem}"
