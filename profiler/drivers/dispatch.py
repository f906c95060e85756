"""Gives an order to its driver."""

import math
from contextlib import AbstractContextManager

from vlaprof.common.errors import VlaprofError
from vlaprof.common.start import take_the_time_of_starting_s
from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.drivers.ab import run_pairs
from vlaprof.profiler.drivers.capacity import find_most_robots
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.drivers.optimize.driver import optimize
from vlaprof.profiler.drivers.optimize.schedule import DEFAULT_MAX_TIME_S
from vlaprof.profiler.drivers.run import run_launches
from vlaprof.profiler.drivers.time_limit import TimeLimit
from vlaprof.profiler.measure.alarm import OutOfTime
from vlaprof.profiler.measure.foreign_server import DeviceChangedError, foreign_deployment
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.own_server import own_deployment
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import Deployment
from vlaprof.profiler.record.signing import SigningKey


def measure(order: Order, progress: Progress) -> Ending:
    """Raises InputError, and leaves no record, for bad input that shows before anything is timed."""
    clock = Clock()
    began_s = clock.now_s() - take_the_time_of_starting_s()
    if order.spec.sign_key:
        SigningKey.open(order.spec.sign_key)
    try:
        try:
            return _drive(order, progress, clock, began_s)
        except DeviceChangedError:
            progress.note("The server started its GPU only for the first request, so the measurement begins again.")
            return _drive(order, progress, clock, began_s)
    except VlaprofError as error:
        # Without its causes, whose own messages still have the secrets.
        raise error.with_message(error.message.with_text(order.secrets().redactor().hide)) from None


def _drive(order: Order, progress: Progress, clock: Clock, began_s: float) -> Ending:
    if order.search:
        total_s = order.spec.max_time or DEFAULT_MAX_TIME_S
        progress = TimeLimit(clock, began_s + total_s, total_s).shown_in(progress)
        with _deploy(order) as deployment:
            return optimize(order, deployment, progress, clock)
    # This covers the opening and hashing of files. Then the driver takes the limit over.
    limit = TimeLimit.of_a_command(clock, order.spec.max_time, math.inf, clock.now_s() - began_s)
    try:
        with limit.enforced():
            if order.baseline:
                with _deploy(order.baseline) as old, _deploy(order) as new:
                    return run_pairs(order, (old, new), progress, clock, clock.now_s() - began_s)
            driver = find_most_robots if order.spec.robots == "auto" else run_launches
            with _deploy(order) as deployment:
                return driver(order, deployment, progress, clock, clock.now_s() - began_s)
    except OutOfTime:
        raise limit.too_short([]) from None


def _deploy(order: Order) -> AbstractContextManager[Deployment]:
    """Raises InputError for whatever can be found wrong without starting a server."""
    if order.spec.url:
        return foreign_deployment(order.spec)
    return own_deployment(order.spec, order.pickled_policy)
