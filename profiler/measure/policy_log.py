"""The policy's log. A process of its own keeps it, so that a talkative policy does not slow our client.

It leaves out secrets, keeps only the start and the end of a long log, and shields the policy from a full disk.
"""

import io
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import vlaprof
from vlaprof.common.privacy import Quoted, Redactor

KEPT_BYTES = 2**20
"""Of the start, and again of the end."""
_LONGEST_LINE_BYTES = 2**16
_LAST_LINES = 20
_LAST_LINE_LENGTH = 300
_START = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import copy_to_log; copy_to_log()"


class PolicyLog:
    def __init__(self, path: Path, options: Iterable[tuple[str, str]], texts: Iterable[str]) -> None:
        """The options and the texts are those whose secrets are to be left out."""
        command = [sys.executable, "-I", "-S", "-c", _START, str(Path(vlaprof.__file__).parents[1])]
        self._keeper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        assert self._keeper.stdin
        self.stream = self._keeper.stdin
        self.stream.write(f"{json.dumps([str(path), list(options), list(texts)])}\n".encode())
        self.stream.flush()

    def close(self) -> list[str]:
        """The last lines."""
        try:
            output, _ = self._keeper.communicate(timeout=5)
        # A process that got away still holds the pipe.
        except subprocess.TimeoutExpired:
            self._keeper.terminate()
            assert self._keeper.stdout
            with self._keeper:
                output = self._keeper.stdout.read()
        return output.decode(errors="replace").splitlines()


class _LogFile:
    """It writes the start as it comes, and holds the end back until there is no more."""

    def __init__(self, path: str, redactor: Redactor) -> None:
        self._path = path
        self._redactor = redactor
        self._unwritten = bytearray()
        self._written_bytes = 0
        self._dropped_bytes = 0
        self._recent_text = ""

    def add(self, chunk: bytes) -> None:
        self._unwritten += chunk
        if self._written_bytes < KEPT_BYTES:
            self._write_whole_lines()
            return
        excess_bytes = len(self._unwritten) - KEPT_BYTES
        if excess_bytes > 0:
            self._dropped_bytes += excess_bytes
            del self._unwritten[:excess_bytes]

    def finish(self) -> list[str]:
        """Returns the last lines."""
        if self._dropped_bytes:
            first_line_end = self._unwritten.find(b"\n", 0, _LONGEST_LINE_BYTES) + 1
            left_out_bytes = self._dropped_bytes + first_line_end
            del self._unwritten[:first_line_end]
            self._append(f"\n[vlaprof left out {left_out_bytes:,} bytes here]\n")
        self._write(self._unwritten)
        lines = [line[:_LAST_LINE_LENGTH] for line in self._recent_text.splitlines() if line.strip()]
        return lines[-_LAST_LINES:]

    def _write_whole_lines(self) -> None:
        """So that no secret is cut in two."""
        end = max(self._unwritten.rfind(b"\n"), self._unwritten.rfind(b"\r")) + 1
        if end == 0 and len(self._unwritten) > KEPT_BYTES:
            end = len(self._unwritten)
        self._write(self._unwritten[:end])
        self._written_bytes += end
        del self._unwritten[:end]

    def _write(self, content: bytearray) -> None:
        self._append(self._redactor.hide(Quoted(content.decode(errors="replace"))))

    def _append(self, text: str) -> None:
        self._recent_text = (self._recent_text + text)[-_LONGEST_LINE_BYTES:]
        # The file is not created here, since a run that is refused has removed its log.
        with suppress(OSError), os.fdopen(os.open(self._path, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(text.encode())


def copy_to_log() -> None:
    """The keeper's own program. The first line of its input says where the log is, and what is secret."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    pipe = io.BufferedReader(io.FileIO(0))
    first_line = pipe.readline()
    if not first_line:
        return
    path, options, texts = json.loads(first_line)
    log = _LogFile(path, Redactor(options, texts))
    with suppress(KeyboardInterrupt):
        while chunk := pipe.read1(_LONGEST_LINE_BYTES):
            log.add(chunk)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    last_lines = log.finish()
    with suppress(OSError):
        os.write(1, "\n".join(last_lines).encode())
