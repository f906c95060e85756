"""A process with its descendants."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress

import psutil


def process_and_thread_ids(pid: int) -> frozenset[int]:
    ids: set[int] = set()
    for process in process_tree(pid):
        with suppress(psutil.Error):
            ids.update(thread.id for thread in process.threads())
            ids.add(process.pid)
    return frozenset(ids)


def process_tree(pid: int) -> list[psutil.Process]:
    """The process and its descendants. The list is empty if the process is gone."""
    try:
        process = psutil.Process(pid)
        descendants = process.children(recursive=True)
    except psutil.Error:
        return []
    # We are a descendant ourselves if one script both serves a policy and starts vlaprof.
    return [process, *(child for child in descendants if child.pid != os.getpid())]


def signal_each(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
