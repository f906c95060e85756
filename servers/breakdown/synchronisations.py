"""Finds the lines of a policy at which the CPU waits for the GPU."""

import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

_SKIPPED_PACKAGES = ("torch.", "warnings.", "_py_warnings.", "vlaprof.servers.breakdown.")


@contextmanager
def counting_waits(cuda: Any, waits_by_place: Counter[str]) -> Iterator[None]:
    """Torch warns of each wait except those of `torch.cuda.synchronize`, which is therefore wrapped."""
    synchronize = cuda.synchronize

    def count_wait() -> None:
        place = _calling_place()
        if place:
            waits_by_place[place] += 1

    def on_warning(message: object, *_: object, **__: object) -> None:
        if "synchronizing" in str(message):
            count_wait()

    def counted_synchronize(*arguments: Any, **keywords: Any) -> None:
        count_wait()
        synchronize(*arguments, **keywords)

    cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(), patch.object(cuda, "synchronize", counted_synchronize):
            warnings.simplefilter("always")
            warnings.showwarning = on_warning
            yield
    finally:
        cuda.set_sync_debug_mode("default")


def _calling_place() -> str | None:
    """Returns None if it is the server that waits, as it does to fetch the actions."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        # The module's name decides, because a folder of the user's may be called `torch` too.
        module = str(frame.f_globals.get("__name__"))
        if f"{module}.".startswith(_SKIPPED_PACKAGES):
            continue
        if module == "vlaprof.servers.runner":
            return None
        return f"{Path(frame.f_code.co_filename).name}, line {line}"
    return None
