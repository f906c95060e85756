"""The families of models that RoboSeed scores: each one's workload, and the command that measures it."""

import shlex
from dataclasses import dataclass

from vlaprof.profiler.scorecard.units import Unit
from vlaprof.protocols.protocol import Protocol
from vlaprof.protocols.protocol_file import load_protocol


@dataclass(frozen=True)
class _Family:
    name_start: str
    preset: str
    command: str


_FAMILIES = (
    _Family("abot", "abot-m0", "vlaprof attach 127.0.0.1:10093 --api starvla --launch 'SERVER COMMAND'"),
    _Family("lingbot-vla", "lingbot-vla-2", "vlaprof attach 127.0.0.1:8006 --api lingbot --launch 'SERVER COMMAND'"),
    _Family("openwam", "openwam", "vlaprof attach 127.0.0.1:8848 --api openwam --launch 'SERVER COMMAND'"),
    _Family("lila", "lila-wam", "vlaprof run examples/lila_wam.py --python ENVIRONMENT"),
)


def _family_of(unit: Unit) -> _Family | None:
    name = (unit.family or "").casefold()
    for family in _FAMILIES:
        if name.startswith(family.name_start):
            return family
    return None


def measuring_command(unit: Unit, out: str) -> str:
    family = _family_of(unit)
    start = f"{family.command} --protocol {family.preset}" if family else "vlaprof run POLICY"
    return f"{start} --checkpoint CHECKPOINT {shlex.join(['--name', unit.id, '--out', out])}"


def workload_difference(unit: Unit, measured: Protocol) -> str | None:
    """How the measured workload differs from that of the unit's family, if it does."""
    family = _family_of(unit)
    if family is None:
        return None
    expected = _workload_facts(load_protocol(family.preset))
    differences = []
    for key, value in _workload_facts(measured).items():
        if value != expected[key]:
            differences.append(f"{key} {value or 'unstated'}, not {expected[key]}")
    if not differences:
        return None
    return f"That is not its family's workload, the preset {family.preset}: {'; '.join(differences)}."


def _workload_facts(protocol: Protocol) -> dict[str, object]:
    cameras = protocol.cameras or {}
    return {
        "cameras": " + ".join(sorted(f"{size.height}×{size.width}" for size in cameras.values())),
        "steps": protocol.integration_steps,
        "horizon": protocol.prediction_horizon,
    }
