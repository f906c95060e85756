"""What `sign` says, and what `verify` says of a record that is consistent."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from vlaprof.profiler.record.analysis import RULES_VERSION
from vlaprof.profiler.record.files import signature_path
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.signatures import SignatureCheck
from vlaprof.profiler.record.signing import Signed, SigningKey
from vlaprof.profiler.report import signature_words, terminal
from vlaprof.profiler.report.rule_changes import todays_rules_add

if TYPE_CHECKING:
    from vlaprof.profiler.measure.weights.matching import CheckpointMatch

_STYLES = {"pass": "green", "fail": "red", None: ""}
_CHECKPOINT_VERDICTS = {
    "same": "These are the weights that were measured.",
    "different": "These files are not the whole, unchanged checkpoint that was measured.",
    "unknown": "The record cannot tell whether these files were measured.",
}
_MOST_LINES = 10


@dataclass(frozen=True)
class Verification:
    path: Path
    record: Record
    signature: SignatureCheck
    demands_a_signer: bool
    checkpoint: "CheckpointMatch | None"

    def failures(self) -> list[str]:
        sentences = []
        lacks_its_signer = self.demands_a_signer and not self.signature.is_trusted
        if lacks_its_signer or self.signature.status == "invalid":
            sentences.append(signature_words.sentence(self.signature))
        if self.checkpoint and self.checkpoint.status != "same":
            sentences += [_CHECKPOINT_VERDICTS[self.checkpoint.status], *self.checkpoint.problems[:_MOST_LINES]]
        return sentences


def show_signing(results: list[Signed], key: SigningKey, as_json: bool) -> None:
    if as_json:
        records = [
            {"record": str(each.record), "signature": str(each.signature), "action": each.action} for each in results
        ]
        print(json.dumps({"key": key.fingerprint, "records": records}))
        return
    for each in results:
        if each.action == "kept":
            terminal.say(f"{each.record} was signed with this key already.")
        elif each.action == "replaced":
            terminal.say(f"Signature: {each.signature}. It replaces an earlier one.", "yellow")
        else:
            terminal.say(f"Signature: {each.signature}")
    terminal.say(f"The key is {key.fingerprint}.")


def verification_json(verification: Verification) -> str:
    record = verification.record
    failures = verification.failures()
    document = {
        "verified": not failures,
        "id": record.id,
        "status": record.status,
        "rules_version": record.rules_version,
        "rechecked": "everything" if record.rules_version == RULES_VERSION else "arithmetic",
        "todays_rules_add": [str(sentence) for sentence in todays_rules_add(record)],
        "signature": verification.signature.model_dump(),
    }
    if verification.checkpoint:
        document["checkpoint"] = verification.checkpoint.model_dump()
    if failures:
        document["error"] = " ".join(failures)
    return json.dumps(document)


def show_verification(verification: Verification) -> None:
    record, path = verification.record, verification.path
    if record.rules_version == RULES_VERSION:
        terminal.say(f"{path} is consistent: its id matches, and its figures follow from its raw readings.")
    else:
        _show_verification_under_other_rules(record, path)
    if record.fault:
        terminal.say(f"It records an incomplete run. {record.fault}")
    if verification.demands_a_signer and verification.signature.status == "unsigned":
        terminal.say(f"The record is not signed: there is no {signature_path(path)}.", "red")
    else:
        show_signature(verification.signature)
    if verification.checkpoint:
        _show_checkpoint(verification.checkpoint)
    if verification.failures():
        terminal.say(f"So {path} fails verification.", "bold red")


def show_signature(check: SignatureCheck, prefix: str = "", stderr: bool = False) -> None:
    terminal.say(prefix + signature_words.sentence(check), _STYLES[signature_words.tone(check)], stderr)


def _show_checkpoint(match: "CheckpointMatch") -> None:
    terminal.say(_CHECKPOINT_VERDICTS[match.status], "green" if match.status == "same" else "red")
    for sentences, style in ((match.problems, "red"), (match.remarks, "yellow")):
        for sentence in sentences[:_MOST_LINES]:
            terminal.say(f"- {sentence}", style)
        if len(sentences) > _MOST_LINES:
            terminal.say(f"- And {len(sentences) - _MOST_LINES} more, which --json lists.", style)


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
