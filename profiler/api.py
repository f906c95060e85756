"""The Python API. `import vlaprof` offers what is here."""

import json
import os
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, cast

import cloudpickle
from pydantic import Field

from vlaprof.common.errors import InputError, PolicyError, VlaprofError
from vlaprof.profiler.compare import comparison
from vlaprof.profiler.compare.comparability import conditions
from vlaprof.profiler.compare.comparison import Comparison
from vlaprof.profiler.jobs.worker import Ending, Worker
from vlaprof.profiler.measure.measurement import Order
from vlaprof.profiler.record.figures import HEADLINES
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.store import read_record
from vlaprof.profiler.report.terminal import ProgressLine
from vlaprof.profiler.report.words import checkpoint_of
from vlaprof.profiler.spec import read_pair, read_rules, read_spec, respell

RecordOrPath = Record | str | os.PathLike[str]


class PairComparison(Comparison):
    records: tuple[Record, Record] = Field(exclude=True, repr=False)
    """OLD's and NEW's."""


def measure(policy: Any, *, progress: bool = False, **settings: Any) -> Record:
    """Measures a policy behind a fresh server, and returns its record.

    `policy` is "demo", a policy file, a LeRobot checkpoint, an object with `infer(observation)`, or a function that
    takes `settings` and returns one. The keywords are the flags of `vlaprof run`, with `_` for `-`. Nothing is written
    without `out=`, and nothing printed without `progress=True`.

    Raises InputError for bad input, and PolicyError, with the incomplete `record`, if the policy fails.
    """
    with _in_keywords(), tempfile.TemporaryDirectory(prefix="vlaprof-") as scratch:
        name, pickled = _stand_in(policy, settings.get("python"), Path(scratch))
        order = Order(spec=read_spec({**settings, "policy": name}), pickled_policy=pickled)
        return cast(Record, _carry_out(order, Path(scratch), progress).record)


def attach(url: str, *, api: str, progress: bool = False, **settings: Any) -> Record:
    """Measures another project's policy server. The keywords are the flags of `vlaprof attach`; see `measure`."""
    with _in_keywords(), tempfile.TemporaryDirectory(prefix="vlaprof-") as scratch:
        order = Order(spec=read_spec({**settings, "url": url, "api": api}))
        return cast(Record, _carry_out(order, Path(scratch), progress).record)


def load(path: str | os.PathLike[str]) -> Record:
    """Reads a record and verifies it. Raises CheckError if it was changed after it was written."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A record or its path is needed, and {type(path).__name__} was given.")
    return read_record(Path(path).expanduser())


def compare(old: RecordOrPath, new: RecordOrPath, **rules: Any) -> Comparison:
    """Tells whether `new` is slower than `old`. The keywords are `tolerance`, `stat`, `max_action_error` and `vary`."""
    with _in_keywords():
        return comparison.compare(_record(old), _record(new), read_rules(rules))


def ab(
    old_policy: Any,
    new_policy: Any = None,
    /,
    *,
    old: Mapping[str, Any] | None = None,
    new: Mapping[str, Any] | None = None,
    progress: bool = False,
    **settings: Any,
) -> PairComparison:
    """Measures two policies in turns, and compares them. `old` and `new` hold the settings of one side alone.

    The other keywords are those of `measure` and of `compare`.
    """
    with _in_keywords(), tempfile.TemporaryDirectory(prefix="vlaprof-") as scratch:
        policies = [
            _stand_in(each, settings.get("python"), Path(scratch))
            for each in (old_policy, old_policy if new_policy is None else new_policy)
        ]
        sides = [{"policy": name, **(own or {})} for (name, _), own in zip(policies, (old, new), strict=True)]
        before, after, rules = read_pair(settings | {"out": settings.get("out") or scratch}, *sides)
        baseline = Order(spec=before, pickled_policy=policies[0][1])
        ending = _carry_out(
            Order(spec=after, pickled_policy=policies[1][1], baseline=baseline, rules=rules), Path(scratch), progress
        )
        if not ending.comparison or not ending.baseline:
            raise InputError(ending.error)
        return PairComparison(**dict(ending.comparison), records=(ending.baseline.record, ending.record))


def table(records: Iterable[RecordOrPath]) -> list[dict[str, Any]]:
    """A flat dict for each record, for a DataFrame or a CSV file. An absent figure is None."""
    loaded = [_record(record) for record in ([records] if isinstance(records, RecordOrPath.__args__[:2]) else records)]
    figures = dict.fromkeys([*HEADLINES, *(key for record in loaded for key in record.metrics())])
    return [
        {
            **record.model_dump(include={"name", "id", "created", "status"}),
            "passed": record.passed,
            "policy": record.policy.source,
            "checkpoint": checkpoint_of(record),
            **{key: value for key, value in conditions(record).items() if key != "layout"},
            **{f"options.{key}": value for key, value in record.policy.options.items()},
            **(figures | record.metrics()),
        }
        for record in loaded
    ]


def _record(given: RecordOrPath) -> Record:
    return given if isinstance(given, Record) else load(given)


@contextmanager
def _in_keywords() -> Iterator[None]:
    try:
        yield
    except VlaprofError as error:
        error.args = (respell(str(error), "key"),)
        raise error from None


def _stand_in(policy: Any, python: Any, scratch: Path) -> tuple[Any, str | None]:
    """What names the policy in a spec, and for one from this process, the file that holds it."""
    if isinstance(policy, str | os.PathLike):
        return policy, None
    # A torch module is callable too, and is no `load` function.
    if not hasattr(policy, "infer") and (not callable(policy) or hasattr(policy, "forward")):
        raise InputError(
            f"The policy, a {type(policy).__name__}, has no infer(observation) method. Wrap it in a class that has one."
        )
    # Another interpreter has its own packages, and needs only the folders with the caller's own modules.
    folders = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
    folders = [entry for entry in folders if not python or not entry.startswith((sys.prefix, sys.base_prefix))]
    descriptor, path = tempfile.mkstemp(dir=scratch)
    with os.fdopen(descriptor, "wb") as file:
        file.write(f"{json.dumps(folders)}\n".encode())
        try:
            cloudpickle.dump(policy, file)
        # An object's own code runs while it is pickled, and may raise anything.
        except Exception as error:
            raise InputError(
                f"The policy cannot be sent to a fresh server ({type(error).__name__}: {error}). "
                "Pass a load(settings) function that builds it instead."
            ) from error
    return getattr(policy, "__name__", type(policy).__name__), path


def _carry_out(order: Order, scratch: Path, progress: bool) -> Ending:
    """In a worker, because the caller's own threads would add to the latency."""
    with closing(ProgressLine()) as line:
        ending = Worker(order.changed(spec=order.spec.changed(out=order.spec.out or str(scratch)))).follow(
            line if progress else lambda _: None
        )
    if ending.record is None:
        raise (InputError if ending.exit_code == InputError.exit_code else PolicyError)(ending.error)
    if ending.record.fault:
        error = PolicyError(ending.record.fault)
        error.record, error.output = ending.record, "\n".join(ending.last_output)
        raise error
    for side in (ending, ending.baseline):
        if side and side.record and side.record_path:
            side.record.carry_trace(side.record_path.parent)
    if ending.error and not order.baseline and order.spec.out:
        warnings.warn(ending.error, stacklevel=3)
    return ending
