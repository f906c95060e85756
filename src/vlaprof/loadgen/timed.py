"""The timed requests."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from vlaprof.loadgen.sender import Sample, Sender


def send_timed(sender: Sender, count: int, rate_hz: float | None = None) -> Iterator[Sample]:
    """Whatever the caller does between two samples is outside every timed span."""
    if sender.reset_every:
        sender.reset()
    sender.pace(rate_hz)
    for index in range(count):
        sender.reset_if_due()
        observation = sender.inputs.timed(index)
        with _collector_off():
            sample = sender.send(observation, sender.timeout_s)
        yield sample


@contextmanager
def _collector_off() -> Iterator[None]:
    """Our own garbage is collected between requests. The server's is left alone: it is part of the policy."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
