"""What a record's signature shows, in words. Only a key among the signers is ever said to vouch for a record."""

from vlaprof.profiler.record.schema import CheckStatus
from vlaprof.profiler.record.signatures import SignatureCheck

_SHORT = {
    "unknown_key": "signed by an unknown key",
    "not_checked": "signer not checked",
    "invalid": "bad signature",
    "other_namespace": "bad signature",
    "unsigned": "not signed",
}


def sentence(check: SignatureCheck) -> str:
    if check.status == "trusted":
        return f"Signed by {check.signer}, with the key {check.key}, and unchanged since."
    if check.status == "unsigned":
        return "The record is not signed, so nothing shows who made it, or whether it was rewritten."
    if check.status == "other_namespace":
        return "The signature was made for another purpose: its namespace is not “vlaprof”."
    if check.status == "invalid":
        return "The signature does not fit the record. One of them was changed after signing, or they are not a pair."
    if check.status == "unknown_key":
        objection = f" ssh-keygen says: {check.detail}." if check.detail else ""
        return f"The record is signed with the key {check.key}, which the signers file does not allow.{objection}"
    if check.detail:
        return f"The record has a signature that could not be checked, so nothing shows who made it. {check.detail}"
    return "The record has a signature, but anyone can make one. Without --signers, nothing shows who made it."


def short(check: SignatureCheck) -> str:
    """For a table's cell."""
    if check.is_trusted:
        return f"signed by {check.signer}"
    return _SHORT[check.status]


def tone(check: SignatureCheck) -> CheckStatus | None:
    """None where there is nothing for or against the record."""
    if check.is_trusted:
        return "pass"
    if check.status in ("unsigned", "not_checked"):
        return None
    return "fail"
