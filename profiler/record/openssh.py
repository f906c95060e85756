"""Runs OpenSSH's `ssh-keygen -Y`, which makes and checks every signature. It is never allowed to ask a question."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from vlaprof.common.errors import InputError, shortened

NAMESPACE = "vlaprof"
_TIMEOUT_S = 30
_FINGERPRINT = re.compile(r" key (SHA256:\S+)$")


@dataclass(frozen=True)
class Answer:
    succeeded: bool
    output: bytes
    complaint: str
    """Its standard error, on one line."""

    def lines(self) -> list[str]:
        return self.output.decode(errors="replace").splitlines()

    def fingerprint(self) -> str | None:
        """Of the key that made a signature which was found good."""
        found = _FINGERPRINT.search("".join(self.lines()[:1]))
        return found[1] if found else None


def ssh_keygen(*arguments: str, content: bytes = b"", files: dict[str, bytes] | None = None) -> Answer:
    """`content` is what is signed or checked. The arguments may name the `files`, which exist only for this call."""
    if not files:
        return _run(arguments, content, folder=None)
    try:
        with tempfile.TemporaryDirectory(prefix="vlaprof-") as folder:
            for name, file_content in files.items():
                Path(folder, name).write_bytes(file_content)
            return _run(arguments, content, folder)
    except OSError as error:
        raise InputError(
            f"Checking a signature needs a temporary folder: {str(error.strerror).lower()}. Set TMPDIR to one."
        ) from error


def _run(arguments: tuple[str, ...], content: bytes, folder: str | None) -> Answer:
    try:
        # In a session of its own, it has no terminal to ask on, and a second Ctrl-C does not reach it.
        done = subprocess.run(
            ["ssh-keygen", "-Y", *arguments],
            input=content,
            capture_output=True,
            cwd=folder,
            env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
            start_new_session=True,
            timeout=_TIMEOUT_S,
            check=False,
        )
    except OSError as error:
        raise InputError(
            f"Signatures need OpenSSH's ssh-keygen, which could not be started: {str(error.strerror).lower()}. "
            "Install OpenSSH 8.2 or later, such as the package openssh-client."
        ) from error
    except subprocess.TimeoutExpired as error:
        raise InputError(
            f"ssh-keygen did not answer in {_TIMEOUT_S} s. The key or its agent may be waiting for a confirmation."
        ) from error
    return Answer(done.returncode == 0, done.stdout, shortened(done.stderr.decode(errors="replace")).rstrip("."))
