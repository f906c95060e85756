"""Refuses a job that would fail, or that would measure something else than was meant, before it is queued."""

import math

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message, setting_name
from vlaprof.profiler.measure.order import Order, limits_of
from vlaprof.profiler.measure.policy_source import find_policy
from vlaprof.profiler.measure.server import protocol_of
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.record.statistics import LEAST_FOR_UPPER_END
from vlaprof.profiler.service.job import JobRequest
from vlaprof.profiler.service.job_secrets import public_request
from vlaprof.profiler.spec.run import Spec


def require_storable(request: JobRequest) -> None:
    """A job that could not be read back, now or once its secrets are gone, would break every list of jobs."""
    try:
        for stored in (request, public_request(request)):
            if JobRequest.model_validate_json(stored.model_dump_json()).new != stored.new:
                raise ValueError
    # Without its cause, which quotes the options.
    except ValueError:
        raise InputError(
            "The job holds a value that cannot be stored: a number that is not finite, "
            "or text that is too long or is not valid Unicode."
        ) from None


def validate_for_the_form(order: Order) -> None:
    """Refuses a job that is sure to fail, while its form is still open."""
    if order.baseline:
        _refuse_a_new_policy_that_is_not_used(order.baseline.spec, order.spec)
    find_policy(order.spec)
    _validate_budgets(order.spec)


def _refuse_a_new_policy_that_is_not_used(old: Spec, new: Spec) -> None:
    """A LeRobot checkpoint takes the place of a LeRobot policy, and NEW has OLD's checkpoint unless it names one."""
    old_policy = find_policy(old)
    differs_only_in_the_policy = new.policy != old.policy and new.checkpoint == old.checkpoint
    if differs_only_in_the_policy and find_policy(new).named_as == old_policy.named_as:
        raise InputError(
            message(
                "{--checkpoint} is a whole LeRobot policy, so it would take the place of “NEW policy” too. "
                "Write none in “NEW checkpoint”."
            )
        )


def _validate_budgets(spec: Spec) -> None:
    least_requests = {"max_p95_ms": LEAST_SCORED_REQUESTS, "min_d": LEAST_SCORED_REQUESTS}
    # Several launches may bound L95 by their spread, with fewer requests.
    if (spec.launches or 1) == 1:
        least_requests["must_keep_up"] = math.ceil(LEAST_FOR_UPPER_END)
    requests = (protocol_of(spec).requests or LEAST_SCORED_REQUESTS) * (spec.launches or 1)
    limits = limits_of(spec)
    for budget, least in least_requests.items():
        if budget in limits and requests < least and spec.robots != "auto":
            raise InputError(
                message(
                    "{budget} needs {least} timed requests, and this job has {requests}. "
                    "Raise {--requests}, or leave it empty.",
                    budget=setting_name(budget),
                    least=least,
                    requests=requests,
                )
            )
    if spec.min_d is not None and (spec.link or spec.robots not in (None, 1)):
        raise InputError(message("{--min-d} cannot be met, since a run with {--robots} or a {--link} has no D."))
