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
from vlaprof.common.privacy import Redactor

KEPT_BYTES = 2**20
"""Of the start, and again of the end."""
_LONGEST_LINE_BYTES = 2**16
_LAST_LINES, _LAST_LINE_LENGTH = 20, 300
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


def copy_to_log() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    pipe = io.BufferedReader(io.FileIO(0))
    if not (settings := pipe.readline()):
        return
    path, options, texts = json.loads(settings)
    redactor, written, tail, recent, dropped = Redactor(options, texts), 0, bytearray(), "", 0

    def write(content: bytes | bytearray) -> None:
        nonlocal recent
        text = redactor.hide(content.decode(errors="replace"))
        recent = (recent + text)[-_LONGEST_LINE_BYTES:]
        # Not created, since a run that is refused has removed its log.
        with suppress(OSError), os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(text.encode())

    with suppress(KeyboardInterrupt):
        while chunk := pipe.read1(_LONGEST_LINE_BYTES):
            tail += chunk
            if written < KEPT_BYTES:
                # Whole lines only, so that no secret is cut in two.
                end = 1 + max(tail.rfind(b"\n"), tail.rfind(b"\r")) or len(tail) * (len(tail) > KEPT_BYTES)
                write(tail[:end])
                written += end
                del tail[:end]
            elif (excess := len(tail) - KEPT_BYTES) > 0:
                dropped += excess
                del tail[:excess]
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if dropped:
        cut = tail.find(b"\n", 0, _LONGEST_LINE_BYTES) + 1
        tail[:cut] = f"\n[vlaprof left out {dropped + cut:,} bytes here]\n".encode()
    write(tail)
    lines = [line[:_LAST_LINE_LENGTH] for line in recent.splitlines() if line.strip()]
    with suppress(OSError):
        os.write(1, "\n".join(lines[-_LAST_LINES:]).encode())
