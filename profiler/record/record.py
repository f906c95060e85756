"""A record: evidence, sealed together with what the rules of its day made of it."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import Field, model_validator

from vlaprof.common.errors import InputError
from vlaprof.common.folders import expand_home
from vlaprof.profiler.record.analysis import RULES_VERSION, Analysis, analyse
from vlaprof.profiler.record.cadence import keeps_up
from vlaprof.profiler.record.figures import HEADLINES
from vlaprof.profiler.record.files import file_stem, read_signature, write_atomically, write_record
from vlaprof.profiler.record.schema import (
    SCHEMA_VERSION,
    Budget,
    Check,
    ClientKind,
    Evidence,
    Limits,
    Summary,
)
from vlaprof.profiler.record.statistics import percentile

_FIRST_KEYS = (
    "schema_version", "rules_version", "id", "name", "created", "status", "fault", "summary", "budgets", "checks",
)  # fmt: skip


class Record(Evidence):
    """One measurement of one policy, with the raw readings behind each figure."""

    schema_version: Literal[1, 2, 3]
    """The shape of the file. A key that has a default here may be missing from a record of an older shape."""
    rules_version: int = Field(default=2, ge=0)
    """The rules that made the summary and the checks. Formats 1 and 2 lack it, and it is their own number."""
    id: str
    """SHA-256 of the rest, as json.dumps(rest, sort_keys=True, separators=(",", ":")) writes it."""
    summary: Summary
    checks: list[Check]
    budgets: list[Budget]
    _content: bytes | None = None
    _trace: bytes | None = None
    _signature: bytes | None = None

    @model_validator(mode="after")
    def _check_the_summary_fits(self) -> "Record":
        """Whatever its rules were, since those who show a record rely on this."""
        summary = self.summary
        if "rules_version" not in self.model_fields_set:
            raise ValueError("'rules_version' is missing")
        if summary.pacing and (not self.workload.rate_hz or summary.latency_p95_ms is None):
            raise ValueError("its summary has a pacing, which takes a rate and an L95")
        if summary.cadence and (not self.protocol.control_hz or summary.latency_p95_ms is None):
            raise ValueError("its summary has a cadence, which takes a control_hz and an L95")
        if summary.peak_memory_gib is not None and summary.memory_method is None:
            raise ValueError("its summary has an M, and no method for it")
        for key, headline in HEADLINES.items():
            if (headline.value(summary) is None) != bool(summary.missing.get(key)):
                raise ValueError(f"summary.{key} must have either a value, or a reason in summary.missing")
        return self

    @property
    def passed(self) -> bool:
        """Whether the run finished, no check failed, and every budget is met."""
        return all(check.status != "fail" for check in self.checks) and all(budget.met for budget in self.budgets)

    @property
    def limits(self) -> Limits:
        return {budget.name: budget.limit for budget in self.budgets}

    def analyse_again(self) -> Analysis:
        return analyse(self, self.limits)

    def under_todays_rules(self) -> "Record":
        """For holding one record against another. The copy keeps the id, and saving it saves the original."""
        if self.rules_version == RULES_VERSION:
            return self
        today = self.analyse_again()
        return self.changed(
            rules_version=RULES_VERSION, summary=today.summary, checks=today.checks, budgets=today.budgets
        )

    def metrics(self) -> dict[str, float]:
        """Flat and only numbers, for a logger such as W&B. An absent figure has no key.

        There is no place here for a warning, so a stored figure that today's rules withhold has no key either.
        """
        standing = self.under_todays_rules()._numbers()
        return {key: value for key, value in self._numbers().items() if key in standing}

    def _numbers(self) -> dict[str, float]:
        summary = self.summary
        values = dict(summary)
        values["latency_p95_low_ms"], values["latency_p95_high_ms"] = summary.latency_p95_interval_ms
        if summary.latency_p95_ms is not None:
            values["latency_p50_ms"] = percentile(self.samples.request_ms, 50)
        verdicts = keeps_up(self, summary)
        for kind in get_args(ClientKind):
            verdict = getattr(verdicts, kind, None)
            if verdict is not None:
                values[f"keeps_up_{kind}"] = int(verdict)
        return {key: value for key, value in values.items() if isinstance(value, int | float)}

    def stored_as(self, content: bytes) -> "Record":
        """A copy that remembers its file, so that it is given back byte for byte, whatever was upgraded on reading."""
        record = self.model_copy()
        record._content = content
        return record

    def file_content(self) -> bytes:
        if self._content is not None:
            return self._content
        document = self.model_dump(mode="json")
        ordered = {key: document[key] for key in _FIRST_KEYS} | document
        return f"{_as_text(ordered)}\n".encode()

    @property
    def signature(self) -> bytes | None:
        """What lay beside its file, unchecked."""
        return self._signature

    def carry_signature(self, path: Path) -> None:
        """Takes the signature from beside the record's file, so that it can be checked, and `save` can write it."""
        self._signature = read_signature(path)

    def carry_trace(self, folder: Path) -> None:
        """Takes the breakdown's trace out of its folder, so that `save` can write it beside the record."""
        if self.breakdown and self.breakdown.trace:
            with suppress(OSError):
                self._trace = (folder / self.breakdown.trace).read_bytes()

    def save(self, folder: str | os.PathLike[str] = "records") -> Path:
        """Writes a new file in the folder, and returns its path."""
        if Path(folder).suffix == ".json":
            raise InputError(f"save() takes a folder, and names the file itself. It was given {folder}.")
        path = expand_home(folder) / f"{file_stem(self.name, self.created)}.json"
        try:
            write_record(path, self.file_content(), self._signature)
            if self._trace and self.breakdown:
                write_atomically(path.with_name(str(self.breakdown.trace)), self._trace)
        except OSError as error:
            raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from error
        return path

    def __eq__(self, other: object) -> bool:
        """Where it was read from makes no difference."""
        return isinstance(other, Record) and dict(self) == dict(other)

    def __repr__(self) -> str:
        parts = [f"{headline.symbol} {headline.text(headline.value(self.summary))}" for headline in HEADLINES.values()]
        if self.fault:
            parts.append("incomplete")
        return f"<Record {self.name!r} on {self.device.model}: {', '.join(parts)}>"

    __str__ = __repr__


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Record.model_json_schema(mode="serialization")}


def seal(evidence: Evidence, limits: Limits) -> Record:
    analysis = analyse(evidence, limits)
    record = Record(
        **dict(evidence),
        schema_version=SCHEMA_VERSION,
        rules_version=RULES_VERSION,
        id="",
        summary=analysis.summary,
        checks=analysis.checks,
        budgets=analysis.budgets,
    )
    # Through JSON and back, so that the record is exactly what its file will hold.
    document = record.model_dump(mode="json")
    return Record.model_validate(document | {"id": content_id(document)})


def to_json(record: Record) -> str:
    """As text, whichever encoding its file has."""
    return _as_text(json.loads(record.file_content()))


def _as_text(document: dict[str, Any]) -> str:
    """Each sampled chunk of actions has one line. With a line for each number, they would be twice the size."""
    text = json.dumps(document, indent=1)
    actions = document["samples"].get("actions") or {}
    indent = "\n   "
    for chunks in (actions.get("seeded"), actions.get("reseeded")):
        if chunks:
            lines = ",".join(f"{indent} {json.dumps(chunk, separators=(',', ':'))}" for chunk in chunks)
            text = text.replace(json.dumps(chunks, indent=1).replace("\n", indent), f"[{lines}{indent}]")
    return text


def content_id(document: dict[str, Any]) -> str:
    rest = {key: value for key, value in document.items() if key != "id"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
