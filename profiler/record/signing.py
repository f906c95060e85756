"""Signs records with an SSH key. RECORD.sig is what `ssh-keygen -Y sign -n vlaprof` writes for the file."""

import os
import shlex
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vlaprof.common.errors import InputError
from vlaprof.common.folders import expand_home
from vlaprof.common.messages import Message, message
from vlaprof.profiler.record.files import signature_path, write_atomically
from vlaprof.profiler.record.openssh import NAMESPACE, ssh_keygen
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.signatures import check_signature
from vlaprof.profiler.record.store import read_record

_TRIAL = b"A trial of the key, and no record.\n"
_HEAD_BYTES = 200

Action = Literal["signed", "replaced", "kept"]


@dataclass(frozen=True)
class SigningKey:
    path: Path
    fingerprint: str

    @classmethod
    def open(cls, named: str | os.PathLike[str]) -> "SigningKey":
        """Raises InputError unless the key signs now, without a question."""
        path = expand_home(named).absolute()
        fingerprint = check_signature(_TRIAL, _sign(_TRIAL, path), signers=None).key
        if fingerprint is None:
            raise InputError(f"Cannot sign with {path}: ssh-keygen does not accept its own signature with that key.")
        return cls(path, fingerprint)

    def has_signed(self, record: Record) -> bool:
        return check_signature(record.file_content(), record.signature, signers=None).key == self.fingerprint


@dataclass(frozen=True)
class Signed:
    record: Path
    signature: Path
    action: Action


def sign_files(paths: Sequence[Path], key: SigningKey, replace: bool) -> list[Signed]:
    """Nothing is written unless every record is consistent, and may be signed."""
    records = {path: read_record(path) for path in paths}
    actions = {path: _action_for(path, record, key, replace) for path, record in records.items()}
    for path, record in records.items():
        if actions[path] != "kept":
            _write_signature(path, record.file_content(), key.path)
    return [Signed(path, signature_path(path), action) for path, action in actions.items()]


def sign_new_record(path: Path, content: bytes, key: str) -> Message | None:
    """Returns what went wrong, if anything did. The measurement is over by now, and must not be lost for it."""
    try:
        _write_signature(path, content, expand_home(key).absolute())
    except InputError as error:
        return message(
            "The record is not signed. {cause} Once that is mended, run `vlaprof sign {path} --key KEY`.",
            cause=error.message,
            path=shlex.quote(str(path)),
        )
    return None


def _action_for(path: Path, record: Record, key: SigningKey, replace: bool) -> Action:
    earlier = check_signature(record.file_content(), record.signature, signers=None)
    if earlier.status == "unsigned":
        return "signed"
    if earlier.key == key.fingerprint and not replace:
        return "kept"
    if earlier.status == "invalid" or replace:
        return "replaced"
    whose = f"by another key ({earlier.key})" if earlier.key else "for another purpose"
    raise InputError(
        f"{path} is signed already, {whose}, and a record has one signature. Sign a copy, or ask to replace it "
        "(--replace, or replace=True in Python)."
    )


def _write_signature(record_path: Path, content: bytes, key: Path) -> None:
    path = signature_path(record_path)
    signature = _sign(content, key)
    try:
        write_atomically(path, signature)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {str(error.strerror).lower()}.") from error


def _sign(content: bytes, key: Path) -> bytes:
    head = _read_head(key)
    # With an empty passphrase given, it asks for none.
    answer = ssh_keygen("sign", "-n", NAMESPACE, "-P", "", "-f", str(key), content=content)
    if answer.succeeded and answer.output:
        return answer.output
    raise InputError(f"Cannot sign with {key}: {_why_it_failed(key, head, answer.complaint)}")


def _read_head(key: Path) -> bytes:
    try:
        # A pipe could be read only once, and the key is needed again after the measurement.
        if not stat.S_ISREG(key.stat().st_mode):
            raise InputError(f"Cannot sign with {key}: it is not a file. Name an SSH key, such as ~/.ssh/id_ed25519.")
        with key.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(
            f"Cannot sign with {key}: {str(error.strerror).lower()}. Name an SSH key, or make one with `ssh-keygen`."
        ) from error


def _why_it_failed(key: Path, head: bytes, complaint: str) -> str:
    is_private = b"PRIVATE KEY-----" in head
    if not is_private and b" AAAA" not in head:
        return "it is not an OpenSSH key. Name one such as ~/.ssh/id_ed25519, or make one with `ssh-keygen`."
    private_key = shlex.quote(str(key).removesuffix(".pub").removesuffix("-cert"))
    if "passphrase" in complaint:
        return (
            f"it is locked with a passphrase. Unlock it with `ssh-add {private_key}`, and name its .pub file, so that "
            "ssh-agent signs."
        )
    if "UNPROTECTED PRIVATE KEY" in complaint and is_private:
        return f"other users may read it, so OpenSSH refuses it. Run `chmod 600 {private_key}`."
    if not is_private and "No private key found" in complaint:
        return "it is a public key, and no ssh-agent holds its private key. Name that key, or load it with `ssh-add`."
    if b"\r\n" in head and is_private:
        return "it has the line ends of Windows, which OpenSSH cannot read. Convert it, for instance with `dos2unix`."
    return f"ssh-keygen says: {complaint}."
