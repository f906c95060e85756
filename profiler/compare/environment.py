"""How two runs differ in their variables, threads, packages and machine.

These are named and never refused: a new release of torch, or another number of threads, is often the very change
that is being judged.
"""

from collections.abc import Iterator, Mapping, Sequence

from vlaprof.profiler.record.schema import Evidence

_MOST_NAMES_SHOWN = 6


def environment_differences(old: Evidence, new: Evidence) -> list[str]:
    """Each is a phrase that can follow "They differ in"."""
    differences: list[str] = []
    if old.server.process_seen == new.server.process_seen:
        # Another release of vlaprof may have kept a shorter list of variables.
        is_one_release = old.versions.get("vlaprof") == new.versions.get("vlaprof")
        differences += _changes(old.environment, new.environment, absent="unset" if is_one_release else "not recorded")
    differences += _changes(old.runtime_settings, new.runtime_settings, absent=None)
    differences += _changes(_machine(old), _machine(new), absent="none recorded")
    differences += _changes(old.versions, new.versions, absent=None)
    differences += _packages_of_one_side(old, new)
    return differences


def what_was_not_seen(old: Evidence, new: Evidence) -> str | None:
    """A sentence on what may differ although the records do not show it."""
    foreign = [record for record in (old, new) if record.workload.api != "vlaprof"]
    if not foreign:
        return None
    if all(record.server.process_seen for record in foreign):
        return "The packages of a server that is not vlaprof's own cannot be seen, and may differ."
    return "The variables, threads and packages of a server whose process is unknown cannot be seen, and may differ."


def names_that_differ(records: Sequence[Evidence]) -> list[str]:
    """For several records at once. A package counts only among the records that imported it."""
    variables = sorted({name for record in records for name in record.environment})
    values: dict[str, set[object]] = {}
    for record in records:
        facts = dict.fromkeys(variables) | environment_of(record)
        for name, value in facts.items():
            values.setdefault(name, set()).add(value)
    return [name for name, distinct in values.items() if len(distinct) > 1]


def environment_of(record: Evidence) -> dict[str, object]:
    return {**record.environment, **record.runtime_settings, **_machine(record), **record.versions}


def _machine(record: Evidence) -> dict[str, str | None]:
    quota_cores = record.host.cpu_quota_cores
    return {
        "the CPU quota": None if quota_cores is None else f"{quota_cores:g} cores",
        "the host's CPU": record.host.cpu,
        "the system": record.host.system,
        "the driver": record.device.driver,
    }


def _changes(before: Mapping[str, object], after: Mapping[str, object], absent: str | None) -> Iterator[str]:
    """`absent` is the word for a value that one side lacks. Without it, such a value is passed over."""
    for name in {**before, **after}:
        old, new = _shown(before.get(name), absent), _shown(after.get(name), absent)
        if old is not None and new is not None and old != new:
            yield f"{name} ({old} → {new})"


def _shown(value: object, absent: str | None) -> str | None:
    if value is None:
        return absent
    return str(value) or "empty"


def _packages_of_one_side(old: Evidence, new: Evidence) -> Iterator[str]:
    for label, record, other in (("OLD", old, new), ("NEW", new, old)):
        names = sorted(record.versions.keys() - other.versions.keys())
        if names:
            yield f"the packages that only {label} lists ({first_few(names)})"


def first_few(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_MOST_NAMES_SHOWN])
    if len(names) > _MOST_NAMES_SHOWN:
        return f"{shown} and {len(names) - _MOST_NAMES_SHOWN} more"
    return shown
