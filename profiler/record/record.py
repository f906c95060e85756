"""A record: evidence, sealed with what follows from it. It can check that it still does."""

import hashlib
import json
import math
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from vlaprof.common.errors import CheckError, InputError
from vlaprof.common.validation import explain
from vlaprof.profiler.record import format_1
from vlaprof.profiler.record.checks import run_checks
from vlaprof.profiler.record.figures import HEADLINES
from vlaprof.profiler.record.schema import SCHEMA_VERSION, Budget, BudgetName, Check, Evidence, Summary
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.record.summary import judge, summarise

_FIRST_KEYS = ("schema_version", "id", "name", "created", "status", "fault", "summary", "budgets", "checks")


class Record(Evidence):
    """One measurement of one policy, with the raw readings behind each figure."""

    schema_version: Literal[1, 2]
    """A key that has a default here may be missing from a record of format 1."""
    id: str
    """SHA-256 of the rest, as json.dumps(rest, sort_keys=True, separators=(",", ":")) writes it."""
    summary: Summary
    checks: list[Check]
    budgets: list[Budget]
    _trace: bytes | None = None
    _document: dict[str, Any] | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and self.id == other.id

    def carry_trace(self, folder: Path) -> None:
        """Takes the breakdown's trace out of its folder, so that `save` can write it beside the record."""
        if self.breakdown and self.breakdown.trace:
            with suppress(OSError):
                self._trace = (folder / self.breakdown.trace).read_bytes()

    @property
    def passed(self) -> bool:
        """Whether the run finished, no check failed, and every budget is met."""
        return all(check.status != "fail" for check in self.checks) and all(budget.met for budget in self.budgets)

    def metrics(self) -> dict[str, float]:
        """Flat and only numbers, for a logger such as W&B. An absent figure has no key."""
        summary = self.summary
        values = dict(summary)
        values["latency_p95_low_ms"], values["latency_p95_high_ms"] = summary.latency_p95_interval_ms
        if summary.latency_p95_ms is not None:
            values["latency_p50_ms"] = percentile(self.samples.request_ms, 50)
        return {key: value for key, value in values.items() if isinstance(value, int | float)}

    def save(self, folder: str | os.PathLike[str] = "records") -> Path:
        """Writes a new file in the folder, and returns its path."""
        if Path(folder).suffix == ".json":
            raise InputError(f"save() takes a folder, and names the file itself. It was given {folder}.")
        path = Path(folder).expanduser() / f"{file_stem(self.name, self.created)}.json"
        try:
            write_atomically(path, f"{to_json(self)}\n".encode())
            if self._trace and self.breakdown:
                write_atomically(path.with_name(str(self.breakdown.trace)), self._trace)
        except OSError as error:
            raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from error
        return path

    def __repr__(self) -> str:
        figures = ", ".join(f"{each.symbol} {each.text(each.value(self.summary))}" for each in HEADLINES.values())
        return f"<Record {self.name!r} on {self.device.model}: {figures}{', incomplete' * bool(self.fault)}>"

    __str__ = __repr__


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Record.model_json_schema(mode="serialization")}


def seal(evidence: Evidence, limits: Mapping[BudgetName, float]) -> Record:
    checks = run_checks(evidence)
    summary = summarise(evidence, checks)
    record = Record(
        **dict(evidence),
        schema_version=SCHEMA_VERSION,
        id="",
        summary=summary,
        checks=checks,
        budgets=judge(limits, summary),
    )
    document = record.model_dump(mode="json")
    return Record.model_validate(document | {"id": content_id(document)})


def to_json(record: Record) -> str:
    # An older record does not gain the keys that were added since, which would change its id.
    document = record._document or record.model_dump(mode="json")
    return json.dumps({key: document[key] for key in _FIRST_KEYS} | document, indent=1)


def content_id(document: dict[str, Any]) -> str:
    rest = {key: value for key, value in document.items() if key != "id"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def verify(document: dict[str, Any]) -> Record:
    if document.get("id") != content_id(document):
        raise CheckError("its id does not match its content, so it was changed after it was written")
    try:
        json.dumps(document, ensure_ascii=False).encode()
        record = Record.model_validate(document)
    except UnicodeError as error:
        raise CheckError("it holds text that is not Unicode") from error
    except ValidationError as error:
        raise CheckError(f"it does not follow the schema of a record: {explain(error)}") from error
    if problems := list(_inconsistencies(record)):
        raise CheckError("; ".join(problems))
    record._document = document
    return record


def _inconsistencies(record: Record) -> Iterator[str]:
    is_format_1 = record.schema_version == 1
    checks = record.checks if is_format_1 else run_checks(record)
    said, found = ({(each.name, each.status, each.withholds) for each in listed} for listed in (record.checks, checks))
    if differing := sorted({name for name, _, _ in said ^ found}):
        yield f"its checks do not follow from its raw readings ({', '.join(differing)})"
    if (record.status == "incomplete") != bool(record.fault):
        yield "its status does not agree with its fault"
    stated = record.summary.model_dump(mode="json")
    computed = summarise(record, checks, allow_for_host=not is_format_1).model_dump(mode="json")
    if is_format_1:
        computed = format_1.summary_from(computed, record.protocol)
    # The reasons are prose, which a later release may word differently.
    for summary in (stated, computed):
        summary["missing"] = sorted(summary["missing"])
    for key, value in stated.items():
        if not _same(value, computed.get(key)):
            yield f"summary.{key} is {json.dumps(value)}, and the raw readings give {json.dumps(computed.get(key))}"
    limits = {budget.name: budget.limit for budget in record.budgets}
    if record.budgets != (format_1.judge if is_format_1 else judge)(limits, record.summary):
        yield "its budgets' verdicts do not follow from its summary"
    counts = {launch.requests for launch in record.samples.launches}
    if record.status == "complete" and counts != {record.protocol.requests}:
        yield f"its protocol has {record.protocol.requests} requests a launch, and its samples do not"


def _same(stated: Any, computed: Any) -> bool:
    if isinstance(stated, float) and isinstance(computed, float):
        return math.isclose(stated, computed, rel_tol=1e-9, abs_tol=1e-12)
    if isinstance(stated, dict):
        return stated.keys() == computed.keys() and all(_same(stated[key], computed[key]) for key in stated)
    if isinstance(stated, list):
        return len(stated) == len(computed) and all(map(_same, stated, computed))
    return bool(stated == computed)


def file_stem(name: str, created: datetime) -> str:
    safe_name = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:80].strip("-.") or "policy"
    return f"{safe_name}-{created:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
