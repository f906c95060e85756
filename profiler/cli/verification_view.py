"""What `verify` says of a record that has passed."""

import json
from pathlib import Path

from vlaprof.profiler.record.analysis import RULES_VERSION
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.report import terminal
from vlaprof.profiler.report.rule_changes import todays_rules_add


def verification_json(record: Record) -> str:
    return json.dumps(
        {
            "verified": True,
            "id": record.id,
            "status": record.status,
            "rules_version": record.rules_version,
            "rechecked": "everything" if record.rules_version == RULES_VERSION else "arithmetic",
            "todays_rules_add": [str(sentence) for sentence in todays_rules_add(record)],
        }
    )


def show_verification(record: Record, path: Path) -> None:
    if record.rules_version == RULES_VERSION:
        terminal.say(f"{path} is consistent: its id matches, and its figures follow from its raw readings.")
    else:
        _show_verification_under_other_rules(record, path)
    if record.fault:
        terminal.say(f"It records an incomplete run. {record.fault}")


def _show_verification_under_other_rules(record: Record, path: Path) -> None:
    terminal.say(
        f"{path} is consistent: its id matches, and W, M, L95, D and the budgets' verdicts follow from its raw "
        "readings."
    )
    terminal.say(
        f"It was written under rules version {record.rules_version}, and this vlaprof has version {RULES_VERSION}, "
        "so its intervals, cadence and warnings were not rechecked."
    )
    if record.rules_version > RULES_VERSION:
        terminal.say("Those rules are newer than this vlaprof. Upgrade it to recheck the whole record.", "yellow")
    additions = todays_rules_add(record)
    if not additions:
        terminal.say("Today's rules would add no warning, and change none of its figures.")
        return
    terminal.say("Under today's rules:", "yellow")
    for sentence in additions:
        terminal.say(f"- {sentence}", "yellow")
