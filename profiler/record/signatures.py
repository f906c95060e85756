"""Tells who signed a record, by an OpenSSH allowed-signers file."""

import codecs
import os
import re
from dataclasses import dataclass
from typing import Literal

from vlaprof.common.errors import InputError
from vlaprof.common.folders import expand_home
from vlaprof.common.model import Model
from vlaprof.profiler.record.openssh import NAMESPACE, Answer, ssh_keygen
from vlaprof.profiler.record.record import Record

_KEY = r"(ssh|ecdsa|sk)-\S+\s+AAAA"
_BARE_KEY = re.compile(_KEY)
_NAMED_KEY = re.compile(rf"[^#].*\s{_KEY}")
_MOST_SIGNERS_BYTES = 16 * 2**20

Status = Literal["trusted", "unknown_key", "not_checked", "invalid", "other_namespace", "unsigned"]


class SignatureCheck(Model):
    status: Status
    """Only `trusted` says who made the record. With `not_checked`, no signers were given, or they could not be read."""
    signer: str | None = None
    """As the signers file names the key. Several names have commas between them."""
    key: str | None = None
    """The fingerprint of the key, if the signature fits the record's bytes."""
    detail: str | None = None
    """What ssh-keygen objected to, or why the check could not be made."""

    @property
    def is_trusted(self) -> bool:
        return self.status == "trusted"


@dataclass(frozen=True)
class Signers:
    """The lines of an allowed-signers file. What they allow is left to ssh-keygen."""

    lines: tuple[str, ...]

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Signers":
        try:
            with expand_home(path).open("rb") as file:
                content = file.read(_MOST_SIGNERS_BYTES)
        except OSError as error:
            raise InputError(f"Cannot read the signers file {path}: {str(error.strerror).lower()}.") from error
        # Windows PowerShell's `>` writes UTF-16.
        encoding = "utf-16" if content.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig"
        lines = tuple(line.strip() for line in content.decode(encoding, errors="replace").splitlines())
        if any(_NAMED_KEY.match(line) for line in lines):
            return cls(lines)
        problem = "lists no signer"
        if any(_BARE_KEY.match(line) for line in lines):
            problem = "has a public key without a name before it"
        raise InputError(
            f"The signers file {path} {problem}. Each line needs a name and then the text of a .pub file, "
            "as in `ada@lab.example ssh-ed25519 AAAA...`."
        )

    @property
    def depend_on_the_time(self) -> bool:
        return any(re.search("valid-(before|after)|cert-authority", line, re.IGNORECASE) for line in self.lines)


def check_record(record: Record, signers: Signers | None) -> SignatureCheck:
    """Of the very bytes that the record was parsed from. Whoever gave no signers does not need ssh-keygen."""
    try:
        return check_signature(record.file_content(), record.signature, signers)
    except InputError as error:
        if signers:
            raise
        return SignatureCheck(status="not_checked", detail=str(error))


def check_signature(content: bytes, signature: bytes | None, signers: Signers | None) -> SignatureCheck:
    """Without signers, it can tell only whether the signature fits the content."""
    if signature is None:
        return SignatureCheck(status="unsigned")
    # Mail and Git may have given it the line ends of Windows, which ssh-keygen refuses.
    signature = signature.replace(b"\r\n", b"\n")
    fit = ssh_keygen("check-novalidate", "-n", NAMESPACE, "-s", "sig", content=content, files={"sig": signature})
    if not fit.succeeded:
        if "namespace does not match" in fit.complaint:
            return SignatureCheck(status="other_namespace")
        return SignatureCheck(status="invalid", detail=fit.complaint or None)
    if signers is None:
        return SignatureCheck(status="not_checked", key=fit.fingerprint())
    names, objection = _allowed_names(content, signature, signers.lines)
    if names:
        return SignatureCheck(status="trusted", signer=", ".join(names), key=fit.fingerprint())
    return SignatureCheck(status="unknown_key", key=fit.fingerprint(), detail=objection or None)


def _allowed_names(content: bytes, signature: bytes, lines: tuple[str, ...]) -> tuple[list[str], str]:
    """The names under which the signature verifies, or else what ssh-keygen has against it."""
    files = {"sig": signature, "signers": "\n".join([*lines, ""]).encode()}
    found = _find_names(files)
    if not found.succeeded:
        return [], found.complaint.removesuffix("No principal matched").strip()
    names, objection = _verified(found.lines(), content, files)
    if names:
        return names, ""
    # Only the first line with the key was found. If that is for Git alone, a later one may be for records.
    for line in filter(_NAMED_KEY.match, lines):
        found = _find_names(files | {"signers": f"{line}\n".encode()})
        names += _verified(found.lines(), content, files)[0]
    return list(dict.fromkeys(names)), objection


def _find_names(files: dict[str, bytes]) -> Answer:
    return ssh_keygen("find-principals", "-f", "signers", "-s", "sig", files=files)


def _verified(candidates: list[str], content: bytes, files: dict[str, bytes]) -> tuple[list[str], str]:
    names = []
    objection = ""
    for name in candidates:
        # A pattern such as `!intern@lab.example` says who may not sign.
        if not name or name.startswith("!"):
            continue
        arguments = ("-f", "signers", "-I", name, "-n", NAMESPACE, "-s", "sig")
        answer = ssh_keygen("verify", *arguments, content=content, files=files)
        if answer.succeeded:
            names.append(name)
        else:
            objection = answer.complaint
    return names, objection
