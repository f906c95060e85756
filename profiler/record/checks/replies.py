"""Checks that the timed replies stand for the model's work over a whole episode."""

import math

from vlaprof.profiler.record.checks.outcome import Outcome, TimedLaunch, fail, passed, skipped, warn
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.readings import Launch
from vlaprof.profiler.record.reasons import all_of, because
from vlaprof.profiler.record.schema import Evidence


def action_queue(_: Evidence, launch: TimedLaunch) -> Outcome:
    replies = launch.readings.replies
    if replies is None:
        return skipped()
    if replies.origin == "queue":
        found = because(Finding.QUEUE_NOT_RESET)
        if replies.queue_period:
            found = because(Finding.QUEUE_OF_KNOWN_LENGTH_NOT_RESET, period=replies.queue_period)
        return Outcome("fail", all_of([found, because(Finding.HOW_TO_AVOID_A_QUEUE)]))
    if replies.origin == "maybe_queue":
        return fail(Finding.MAY_HAVE_A_QUEUE)
    if replies.origin == "declared":
        return passed(Finding.DECLARED_FRESH)
    if replies.origin == "emptied_queue":
        return passed(Finding.QUEUE_EMPTIED)
    if replies.origin == "model":
        return passed(Finding.REPLIES_FOLLOW_OBSERVATIONS)
    return passed(Finding.NO_QUEUE_SEEN)


def fresh_replies(_: Evidence, launch: TimedLaunch) -> Outcome:
    replies, requests = launch.readings.replies, launch.readings.requests
    if replies is None:
        return skipped()
    if replies.origin == "background":
        return fail(Finding.REPLIES_FROM_THE_BACKGROUND)
    if replies.origin == "maybe_background":
        return fail(Finding.MAY_WORK_IN_THE_BACKGROUND)
    if replies.origin == "cache":
        return fail(Finding.REPLIES_FROM_A_CACHE)
    if 2 * replies.repeats > requests:
        # Only a warning, since a timing stub or a model with coarse actions repeats itself too.
        return warn(Finding.REPLIES_REPEATED, repeats=replies.repeats, requests=requests)
    if replies.origin == "unknown" and replies.probes:
        return warn(Finding.REPLIES_NOT_SHOWN_FRESH)
    return passed(Finding.REPLIES_CHANGED)


def whole_episodes(_: Evidence, launch: TimedLaunch) -> Outcome | None:
    if launch.readings.ends_unlike_whole_episodes:
        return ended_inside_an_episode(launch.readings, change="latency changes")
    if launch.readings.episode_requests:
        return passed(Finding.EPISODE_LOOKS_EVEN)
    return None


def ended_inside_an_episode(launch: Launch, change: str) -> Outcome:
    length = launch.episode_requests or 1
    return fail(
        Finding.ENDED_INSIDE_AN_EPISODE,
        change=change,
        done=launch.requests % length,
        length=length,
        whole=math.ceil(launch.requests / length) * length,
    )
