"""The Python API. `import vlaprof` offers what is here."""

import json
import os
import sys
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
from pydantic import Field

from vlaprof.common.errors import CheckError, InputError, PolicyError, in_keywords
from vlaprof.common.folders import expand_home
from vlaprof.common.messages import as_key
from vlaprof.profiler.compare import comparison
from vlaprof.profiler.compare.comparability import conditions
from vlaprof.profiler.compare.comparison import Comparison
from vlaprof.profiler.compare.labels import checkpoint_of
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.drivers.optimize.result import Optimization
from vlaprof.profiler.jobs.worker import Worker
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.record.figures import HEADLINES
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.signatures import SignatureCheck, Signers, check_record
from vlaprof.profiler.record.signing import SigningKey, sign_files
from vlaprof.profiler.record.store import parse_record, read_record
from vlaprof.profiler.report import signature_words
from vlaprof.profiler.report.terminal import ProgressLine
from vlaprof.profiler.spec.pair import read_pair
from vlaprof.profiler.spec.rules import read_rules
from vlaprof.profiler.spec.run import read_spec
from vlaprof.profiler.spec.search import read_search

RecordOrPath = Record | str | os.PathLike[str]


class PairComparison(Comparison):
    records: tuple[Record, Record] = Field(exclude=True, repr=False)
    """OLD's and NEW's."""


class Optimized(Optimization):
    records: tuple[Record, Record | None] = Field(exclude=True, repr=False)
    """The original's, and the winner's if anything won."""


def measure(policy: Any, *, progress: bool = False, **settings: Any) -> Record:
    """Measures a policy behind a fresh server, and returns its record.

    `policy` is "demo", a policy file, a LeRobot checkpoint, an object with `infer(observation)`, or a function that
    takes `settings` and returns one. The keywords are the flags of `vlaprof run`, with `_` for `-`. Nothing is written
    without `out=`, and nothing printed without `progress=True`.

    Raises InputError for bad input, and PolicyError, with the incomplete `record`, if the policy fails.
    """
    with in_keywords(), tempfile.TemporaryDirectory(prefix="vlaprof-") as scratch:
        sent = _sendable(policy, settings.get("python"), Path(scratch))
        order = Order(spec=read_spec({**settings, "policy": sent.name}), pickled_policy=sent.pickle_file)
        return _measure_one(order, Path(scratch), progress)


def attach(url: str, *, api: str, progress: bool = False, **settings: Any) -> Record:
    """Measures another project's policy server. The keywords are the flags of `vlaprof attach`; see `measure`."""
    with in_keywords(), tempfile.TemporaryDirectory(prefix="vlaprof-") as scratch:
        order = Order(spec=read_spec({**settings, "url": url, "api": api}))
        return _measure_one(order, Path(scratch), progress)


def load(path: str | os.PathLike[str]) -> Record:
    """Reads a record and verifies it. Raises CheckError if it was changed after it was written."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A record or its path is needed, and {type(path).__name__} was given.")
    return read_record(expand_home(path))


def sign(path: str | os.PathLike[str], *, key: str | os.PathLike[str], replace: bool = False) -> Path:
    """Signs a record's file with an SSH key, and returns the signature's path. `replace` overwrites another key's."""
    if not isinstance(path, str | os.PathLike):
        raise InputError("sign() takes the path of a record's file, such as the one that record.save() returns.")
    (signed,) = sign_files([expand_home(path)], SigningKey.open(key), replace)
    return signed.signature


def verify(record: RecordOrPath, *, signers: str | os.PathLike[str]) -> SignatureCheck:
    """Tells who signed a record, as `signer`. Raises CheckError unless a key in the allowed-signers file did."""
    loaded = _record(record)
    # The figures of an object may differ from those in the bytes that were signed.
    if loaded != parse_record(loaded.file_content(), "The record"):
        raise CheckError("The record was changed after it was read.")
    check = check_record(loaded, Signers.read(signers))
    if not check.is_trusted:
        raise CheckError(signature_words.sentence(check))
    return check


def compare(old: RecordOrPath, new: RecordOrPath, **rules: Any) -> Comparison:
    """Tells whether `new` is slower than `old`. The keywords are the flags of `vlaprof compare`."""
    with in_keywords():
        return comparison.compare(_record(old), _record(new), read_rules(rules), as_key)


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

    The other keywords are those of `compare`, and those of `measure` apart from the budgets, `robots` and
    `prometheus_file`.
    """
    with in_keywords(), tempfile.TemporaryDirectory(prefix="vlaprof-") as scratch:
        for own in (old, new):
            if own is not None and not isinstance(own, Mapping):
                raise InputError('`old` and `new` each take a dict of settings, such as {"steps": 4}.')
        sent_old = _sendable(old_policy, settings.get("python"), Path(scratch))
        sent_new = sent_old if new_policy is None else _sendable(new_policy, settings.get("python"), Path(scratch))
        old_spec, new_spec, rules = read_pair(
            settings | {"out": settings.get("out") or scratch},
            {"policy": sent_old.name, **(old or {})},
            {"policy": sent_new.name, **(new or {})},
        )
        baseline = Order(spec=old_spec, pickled_policy=sent_old.pickle_file)
        order = Order(spec=new_spec, pickled_policy=sent_new.pickle_file, baseline=baseline, rules=rules)
        ending = _run_in_a_worker(order, progress)
        assert ending.record and ending.baseline and ending.baseline.record
        records = (ending.baseline.record, ending.record)
        # Compared again, for sentences that name the settings as keywords.
        compared = comparison.compare(*records, rules, as_key)
        if ending.error and (settings.get("out") or new_spec.sign_key):
            warnings.warn(ending.error.spelled(as_key), stacklevel=2)
        return PairComparison(**dict(compared), records=records)


def optimize(policy: Any, *, progress: bool = False, **settings: Any) -> Optimized:
    """Finds the fastest settings that leave the policy's actions within `max_action_error`, and confirms them.

    `policy` is as for `measure`, and the keywords are the flags of `vlaprof optimize`. The settings file, the records
    and the report are written to `out`, which is `records` by default. Ctrl-C ends it with the best so far.
    """
    with in_keywords(), tempfile.TemporaryDirectory(prefix="vlaprof-") as scratch:
        sent = _sendable(policy, settings.get("python"), Path(scratch))
        spec, rules, search = read_search({**settings, "policy": sent.name})
        order = Order(spec=spec, rules=rules, search=search, pickled_policy=sent.pickle_file)
        ending = _run_in_a_worker(order, progress)
        assert ending.record and ending.optimization
        if ending.error:
            warnings.warn(ending.error.spelled(as_key), stacklevel=2)
        if ending.baseline is None:
            return Optimized(**dict(ending.optimization), records=(ending.record, None))
        assert ending.baseline.record
        return Optimized(**dict(ending.optimization), records=(ending.baseline.record, ending.record))


def table(records: RecordOrPath | Iterable[RecordOrPath]) -> list[dict[str, Any]]:
    """A flat dict for each record, for a DataFrame or a CSV file. An absent figure is None."""
    if isinstance(records, Record | str | os.PathLike):
        records = [records]
    loaded = [_record(record) for record in records]
    no_figures = dict.fromkeys(HEADLINES)
    for record in loaded:
        no_figures |= dict.fromkeys(record.metrics())
    return [_description(record) | no_figures | record.metrics() for record in loaded]


def _description(record: Record) -> dict[str, Any]:
    return {
        **record.model_dump(include={"name", "id", "created", "status"}),
        "passed": record.passed,
        "policy": record.policy.source,
        "checkpoint": checkpoint_of(record),
        **{key: value for key, value in conditions(record).items() if key != "layout"},
        **{f"options.{key}": value for key, value in record.policy.options.items()},
    }


def _record(given: RecordOrPath) -> Record:
    return given if isinstance(given, Record) else load(given)


@dataclass(frozen=True)
class _SendablePolicy:
    name: str | os.PathLike[str]
    """What stands for it in a spec."""
    pickle_file: str | None = None
    """For a policy from this process."""


def _sendable(policy: Any, python: Any, scratch: Path) -> _SendablePolicy:
    if isinstance(policy, str | os.PathLike):
        return _SendablePolicy(policy)
    # A torch module is callable too, and is no `load` function.
    if not hasattr(policy, "infer") and (not callable(policy) or hasattr(policy, "forward")):
        raise InputError(
            f"The policy, a {type(policy).__name__}, has no infer(observation) method. Wrap it in a class that has one."
        )
    # Another interpreter has its own packages, and needs only the folders with the caller's own modules.
    folders = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
    if python:
        folders = [entry for entry in folders if not entry.startswith((sys.prefix, sys.base_prefix))]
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
    return _SendablePolicy(getattr(policy, "__name__", type(policy).__name__), path)


def _measure_one(order: Order, scratch: Path, progress: bool) -> Record:
    out = order.spec.out
    ending = _run_in_a_worker(order.changed(spec=order.spec.changed(out=out or str(scratch))), progress)
    if ending.error and (out or order.spec.sign_key):
        warnings.warn(ending.error.spelled(as_key), stacklevel=3)
    assert ending.record
    return ending.record


def _run_in_a_worker(order: Order, progress: bool) -> Ending:
    """The caller's own threads would add to the latency. Raises unless there is a complete record."""
    with closing(ProgressLine()) as line:
        ending = Worker(order).follow(line if progress else lambda _: None)
    for side in (ending, ending.baseline):
        if side and side.record and side.record_path:
            side.record.carry_trace(side.record_path.parent)
            side.record.carry_signature(side.record_path)
    if ending.fault:
        error = InputError(ending.fault) if ending.was_bad_input else PolicyError(ending.fault)
        error.record = ending.record
        of_the_baseline = ending.baseline.last_output if ending.baseline else ()
        error.output = "\n".join([*of_the_baseline, *ending.last_output])
        raise error
    return ending
