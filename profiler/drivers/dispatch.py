"""Gives an order to its driver."""

from contextlib import AbstractContextManager

from vlaprof.common.errors import VlaprofError
from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.drivers.ab import run_pairs
from vlaprof.profiler.drivers.capacity import find_most_robots
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.drivers.optimize.driver import optimize
from vlaprof.profiler.drivers.run import run_launches
from vlaprof.profiler.measure.foreign_server import DeviceChangedError, foreign_deployment
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.own_server import own_deployment
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import Deployment
from vlaprof.profiler.record.signing import SigningKey


def measure(order: Order, progress: Progress) -> Ending:
    """Raises InputError, and leaves no record, for bad input that shows before anything is timed."""
    if order.spec.sign_key:
        SigningKey.open(order.spec.sign_key)
    try:
        try:
            return _drive(order, progress)
        except DeviceChangedError:
            progress.note("The server started its GPU only for the first request, so the measurement begins again.")
            return _drive(order, progress)
    except VlaprofError as error:
        # Without its causes, whose own messages still have the secrets.
        raise error.with_message(error.message.with_text(order.secrets().redactor().hide)) from None


def _drive(order: Order, progress: Progress) -> Ending:
    if order.baseline:
        with _deploy(order.baseline) as old, _deploy(order) as new:
            return run_pairs(order, (old, new), progress, Clock())
    driver = find_most_robots if order.spec.robots == "auto" else run_launches
    if order.search:
        driver = optimize
    with _deploy(order) as deployment:
        return driver(order, deployment, progress, Clock())


def _deploy(order: Order) -> AbstractContextManager[Deployment]:
    """Raises InputError for whatever can be found wrong without starting a server."""
    if order.spec.url:
        return foreign_deployment(order.spec)
    return own_deployment(order.spec, order.pickled_policy)
