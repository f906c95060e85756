"""The few fields of a record that lists and metrics need, so that thousands of records fit in memory."""

from datetime import timezone
from typing import Literal

from pydantic import AwareDatetime

from vlaprof.common.model import Model
from vlaprof.profiler.compare.comparability import group_key
from vlaprof.profiler.compare.labels import checkpoint_of
from vlaprof.profiler.compare.traits import Traits
from vlaprof.profiler.record.cadence import keeps_up
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import CheckStatus, KeepsUp, Summary
from vlaprof.profiler.report import words
from vlaprof.profiler.report.lineage import Lineage

_CHECKS_OF_THE_MACHINE = ("cpu_sharing", "gpu_sharing", "throttling")


# No field has a default, so that a cache of digests that lack one is refused and made again.
class Digest(Model):
    id: str
    name: str
    created: AwareDatetime
    status: Literal["complete", "incomplete"]
    outcome: CheckStatus
    """The worst among its checks and budgets."""
    device: str
    workload: str
    checkpoint: str | None
    options: dict[str, str]
    protocol: str | None
    precision: str | None
    steps: int | None
    rate_hz: float | None
    link: str | None
    conditions: str
    """Equal for records whose latency can be compared."""
    traits: Traits
    """What can tell it from another record of the same name."""
    lineage: Lineage
    """Its training run and step, and what else decides which line of a trend it is on."""
    failed_checks: int
    machine_warnings: list[str]
    """The checks that warned of a shared or throttled machine, which may have slowed the policy."""
    unmet_budgets: int
    keeps_up: KeepsUp | None
    """Under today's rules. Null without a control rate or an L95."""
    summary: Summary
    """As the record stores it."""
    summary_today: Summary
    """Under today's rules, for holding one record against another."""

    @classmethod
    def of(cls, record: Record) -> "Digest":
        today = record.under_todays_rules().summary
        warnings = [check.name for check in record.checks if check.status == "warn"]
        return cls(
            id=record.id,
            name=record.name,
            created=record.created.astimezone(timezone.utc),
            checkpoint=checkpoint_of(record),
            options=record.policy.options,
            status=record.status,
            outcome=words.verdict(record).status,
            device=record.device.model,
            workload=words.workload(record),
            protocol=record.protocol.name,
            precision=record.protocol.precision,
            steps=record.protocol.integration_steps,
            rate_hz=record.workload.rate_hz,
            link=str(record.workload.link) if record.workload.link else None,
            conditions=group_key(record),
            lineage=Lineage.of(record),
            traits=Traits.of(record),
            failed_checks=len([check for check in record.checks if check.status == "fail"]),
            machine_warnings=[name for name in warnings if name in _CHECKS_OF_THE_MACHINE],
            unmet_budgets=len([budget for budget in record.budgets if not budget.met]),
            summary=record.summary,
            summary_today=today,
            keeps_up=keeps_up(record, today),
        )
