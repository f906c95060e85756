"""Queues, background work and episodes, on a fake clock."""

import zlib
from itertools import islice, product

import numpy as np
import pytest

from tests.fakes.client import fake_sender, reset_every
from tests.fakes.server import FakeServer
from vlaprof.loadgen.client import Greeting
from vlaprof.loadgen.episodes import ends_unlike_whole_episodes
from vlaprof.loadgen.probes.action_queue import ReplySize, is_cached, queue_in
from vlaprof.loadgen.probes.late_replies import LONG_PAUSES_S, examine_timeliness
from vlaprof.loadgen.sender import send_timed
from vlaprof.profiler.measure.freshness import find_the_origins
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.spec.run import Spec

SINGLE = ReplySize(actions=1, predicted=None)


def nothing():
    pass


def brightness(observation):
    return observation["images"]["top"].mean() / 255


def origins_of(sender, can_reset=False, size=SINGLE, **settings):
    sender.send_untimed()
    server = FakeServer(None, sender.client, 0, 1, can_reset)
    spec = Spec(policy="fake", **settings)
    return find_the_origins(spec, server, sender, Greeting(can_reset=can_reset), size, Progress())


def search(sender, can_reset=False, size=SINGLE):
    """The queue's period, and whether a reset empties it."""
    origins = origins_of(sender, can_reset, size)
    if origins.queue is None:
        return None
    return origins.queue.period, origins.reset_empties_the_queue


def on_a_busy_host(latency_ms, seed, share=0.3):
    random = np.random.default_rng(seed)
    return lambda *counts: latency_ms(*counts) + (random.random() < share) * random.exponential(12)


class Popping:
    """Replies that are computed at each refill, from the observation of that moment."""

    def __init__(self, is_refill, plus_state=0):
        self.is_refill = is_refill
        self.plus_state = plus_state
        self.plan = 0

    def __call__(self, client, observation):
        if self.is_refill(client.total, client.since_reset):
            self.plan = brightness(observation) + client.total
        return self.plan + client.total / 1e3 + self.plus_state * observation["state"][0]


@pytest.mark.parametrize(("period", "model_ms", "pop_ms"), [(50, 200, 0.1), (100, 942, 5), (2, 30, 1), (8, 18_000, 2)])
@pytest.mark.parametrize("can_reset", [True, False])
@pytest.mark.parametrize("replies", ["constant", "planned", "random"])
def test_an_action_queue_is_found(period, model_ms, pop_ms, can_reset, replies):
    random = np.random.default_rng(0)
    reply = {
        "constant": lambda *_: 0,
        "planned": Popping(lambda _, since_reset: since_reset % period == 0),
        "random": lambda *_: random.random(7),
    }[replies]
    sender = fake_sender(lambda _, since_reset: pop_ms if since_reset % period else model_ms, reply=reply)
    assert search(sender, can_reset) == (period, can_reset)


def test_a_pop_plus_a_little_of_the_state_is_still_a_pop():
    reply = Popping(lambda total, _: total % 30 == 0, plus_state=0.1)
    assert search(fake_sender(lambda total, _: 0.2 if total % 30 else 60, reply=reply)) == (30, False)


def test_a_queue_longer_than_the_search_is_found_by_its_reset():
    assert search(fake_sender(lambda _, since_reset: 0.1 if since_reset else 200), can_reset=True) == (None, True)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow
def test_a_busy_host_neither_hides_a_queue_nor_makes_one(seed):
    popping = on_a_busy_host(lambda total, _: 0.3 if total % 20 else 20, seed)
    assert search(fake_sender(popping), can_reset=True) == (20, False)
    assert search(fake_sender(on_a_busy_host(lambda *_: 0.3, seed))) is None
    assert search(fake_sender(on_a_busy_host(lambda *_: 0.3, seed, share=0.03))) is None


@pytest.mark.parametrize("planned", [True, False])
def test_a_queue_that_refills_at_uneven_intervals_is_found(planned):
    refills = set(np.random.default_rng(0).integers(25, 50, 40).cumsum())
    reply = Popping(lambda total, _: total in refills) if planned else lambda *_: 0
    period, _ = search(fake_sender(lambda total, _: (5 if planned else 60) if total in refills else 0.5, reply=reply))
    assert 25 <= period < 50


@pytest.mark.parametrize(
    "latency_ms",
    [
        lambda *_: 200,
        lambda *_: 0.1,
        lambda _, since_reset: 20 if since_reset else 300,
        lambda total, _: 20 if total else 5000,
    ],
    ids=["a model each time", "a tiny model", "a costly start to each episode", "compiles once"],
)
def test_a_stub_that_works_in_every_request_is_no_queue(latency_ms):
    assert search(fake_sender(latency_ms), can_reset=True) is None


@pytest.mark.parametrize("period", [2, 15, 25])
@pytest.mark.parametrize(
    ("model_ms", "reply"),
    [
        (0.2, lambda _, observation: brightness(observation)),
        (0.2, lambda client, observation: brightness(observation) + np.sin(client.total**2) / 10),
        (0.2, lambda _, observation: zlib.crc32(observation["images"]["top"])),
        (5, lambda _, observation: observation["state"][0]),
    ],
    ids=["of the image", "sampled", "chaotic", "of the state"],
)
def test_a_fast_model_with_a_slow_planner_is_no_queue(period, model_ms, reply):
    sender = fake_sender(lambda _, since_reset: model_ms + 120 * (since_reset % period == 0), reply=reply)
    assert search(sender, can_reset=True) is None


@pytest.mark.parametrize(
    ("period", "fast_ms", "queue"),
    [(25, 0.1, (25, True)), (10, 15, (10, False)), (26, 0.1, (None, True))],
    ids=["pops", "slow pops or a planner", "more than one prediction holds"],
)
def test_replies_of_two_actions_out_of_fifty(period, fast_ms, queue):
    sender = fake_sender(lambda _, since_reset: fast_ms if since_reset % period else 60)
    assert search(sender, can_reset=True, size=ReplySize(actions=2, predicted=50)) == queue


@pytest.mark.parametrize(("reply", "period"), [(lambda client, _: client.total // 25, 25), (lambda *_: 0, None)])
def test_a_whole_chunk_is_queued_only_if_it_changes_just_when_a_request_is_slow(reply, period):
    sender = fake_sender(lambda total, _: 0.2 if total % 25 else 60, reply=reply)
    queue = queue_in(list(islice(send_timed(sender), 200)), ReplySize(actions=8, predicted=8))
    assert (queue and queue.period) == period


def test_a_model_with_smoothed_actions_and_a_slow_planner_is_no_queue():
    smoothed = 0

    def reply(client, observation):
        nonlocal smoothed
        smoothed = 0.9 * smoothed + 0.1 * brightness(observation)
        return smoothed

    sender = fake_sender(lambda total, _: 12 if total % 10 else 150, reply=reply)
    assert search(sender) is None


def test_a_queue_that_hands_out_chunks_of_unstated_horizon_is_found_by_its_jumps():
    sender = fake_sender(lambda total, _: 0.1 if total % 25 else 100, reply=Popping(lambda total, _: total % 25 == 0))
    assert search(sender, size=ReplySize(actions=4, predicted=4)) == (25, False)


@pytest.mark.parametrize(("slow_requests", "cached"), [(5, True), (3, False), (500, False)])
def test_frames_that_take_work_only_once_are_cached(slow_requests, cached):
    sender = fake_sender(lambda total, _: 30 if total < slow_requests else 0.2)
    untimed = [sender.send_untimed() for _ in range(20)]
    assert is_cached(untimed, list(islice(send_timed(sender), 100)), frames=5) == cached


class Queued:
    """It repeats itself after a reset. `plan` turns the observation of a refill into a number."""

    def __init__(self, period, plan=brightness, state_weight=0, waits_for=0):
        self.period = period
        self.plan = plan
        self.state_weight = state_weight
        self.waits_for = waits_for
        self.planned = 0

    def latency_ms(self, pop_ms, refill_ms):
        return lambda _, step: refill_ms if step % self.period == self.waits_for else pop_ms

    def __call__(self, client, observation):
        step = client.since_reset
        if step < self.waits_for:
            return 0
        if step % self.period == self.waits_for:
            self.planned = self.plan(observation)
        return self.planned + step % self.period / 100 + self.state_weight * observation["state"][0]


@pytest.mark.parametrize(("pop_ms", "refill_ms"), [(30, 230), (260, 3300), (100, 160), (0.1, 5)])
@pytest.mark.parametrize("plan", [brightness, lambda observation: observation["state"][0]], ids=["view", "state"])
@pytest.mark.parametrize("period", [2, 50, 100])
def test_a_queue_behind_slow_pops_is_emptied_or_withheld(pop_ms, refill_ms, plan, period):
    for can_reset in (True, False):
        policy = Queued(period, plan)
        origins = origins_of(fake_sender(policy.latency_ms(pop_ms, refill_ms), reply=policy), can_reset)
        assert origins.origin in (["emptied_queue"] if can_reset else ["queue", "maybe_queue"])


@pytest.mark.parametrize(
    ("policy", "size", "origin"),
    [
        (Queued(25), ReplySize(actions=4, predicted=None), "emptied_queue"),
        (Queued(50, state_weight=1), SINGLE, "maybe_queue"),
        (Queued(8, waits_for=1), SINGLE, "maybe_queue"),
    ],
    ids=["short chunks of an unstated horizon", "actions relative to the state", "waits for two observations"],
)
def test_other_queues_with_slow_pops(policy, size, origin):
    sender = fake_sender(policy.latency_ms(30, 230), reply=policy)
    assert origins_of(sender, can_reset=True, size=size).origin == origin


@pytest.mark.parametrize(("flag", "origin"), [("action_queue", "emptied_queue"), ("fresh_replies", "declared")])
def test_a_declaration_settles_a_doubt(flag, origin):
    def sender():
        return fake_sender(lambda _, step: 30 if step % 50 else 230)

    assert origins_of(sender(), can_reset=True).origin == "maybe_queue"
    assert origins_of(sender(), can_reset=True, **{flag: True}).origin == origin


@pytest.mark.parametrize("can_reset", [True, False])
def test_a_policy_without_a_history_is_shown_fresh_in_five_requests(can_reset):
    sender = fake_sender(lambda *_: 900, reply=lambda _, observation: brightness(observation))
    origins = origins_of(sender, can_reset)
    assert (origins.origin, len(sender.untimed)) == ("model", 6)
    assert [(probe.name, probe.outcome, len(probe.work_ms)) for probe in origins.probes] == [
        ("alternation", "follows", 5)
    ]


@pytest.mark.parametrize("can_reset", [True, False])
def test_sampled_parts_of_a_chunk_of_unstated_length_are_not_taken_for_whole_chunks(can_reset):
    random = np.random.default_rng(0)
    sender = fake_sender(lambda _, step: 10 if step % 12 else 65, reply=lambda *_: random.random(7))
    assert origins_of(sender, can_reset, ReplySize(actions=4, predicted=None)).origin == "maybe_queue"


def test_a_long_queue_that_loading_filled_is_found():
    sender = fake_sender(lambda total, _: 8 if (total + 1) % 200 else 65, reply=lambda client, _: client.total)
    assert origins_of(sender).origin == "maybe_queue"


def test_a_declared_queue_that_a_reset_does_not_empty_is_not_timed():
    sender = fake_sender(lambda total, _: 10 if total % 50 else 65, reply=lambda client, _: client.total)
    assert origins_of(sender, can_reset=True, action_queue=True).origin == "queue"


def test_a_queue_that_is_proven_is_emptied_although_the_replies_were_declared_fresh():
    policy = Queued(50)
    sender = fake_sender(policy.latency_ms(10, 65), reply=policy)
    assert origins_of(sender, can_reset=True, fresh_replies=True).origin == "emptied_queue"


class InTheBackground:
    """A thread that always computes from the latest observation."""

    def __init__(self, model_s, jitter=0.0, sampled=0.0):
        self.model_s, self.jitter, self.sampled, self.random = model_s, jitter, sampled, np.random.default_rng(0)
        self.done_s = self.latest = self.working_on = self.chunk = 0

    def __call__(self, client, observation):
        while self.done_s <= client.clock.now_s():
            self.chunk = self.working_on + self.sampled * self.random.random(7)
            self.working_on, self.done_s = self.latest, self.done_s + self.model_s
        self.latest = brightness(observation)
        return self.chunk + observation["state"][0] / 100 + self.jitter * self.random.random(7)


@pytest.mark.parametrize(
    ("model_s", "noise"),
    [*product([0.005, 0.03, 0.2], [{}, {"jitter": 1e-3}, {"sampled": 0.1}]), (1.0, {}), (1.0, {"sampled": 0.1})],
    ids=str,
)
def test_a_policy_that_computes_in_the_background_is_late(model_s, noise):
    sender = fake_sender(lambda *_: 0.5, reply=InTheBackground(model_s, **noise))
    assert examine_timeliness(sender, allowed_pauses_s=LONG_PAUSES_S, between=nothing) == "late"


def test_a_policy_that_answers_with_the_last_requests_result_is_late():
    seen = [0]

    def previous_result(client, observation):
        seen.append(brightness(observation))
        return seen[-2]

    sender = fake_sender(lambda *_: 1, reply=previous_result)
    assert examine_timeliness(sender, allowed_pauses_s=LONG_PAUSES_S, between=nothing) == "late"


def test_no_policy_that_answers_its_own_observation_is_late():
    random = np.random.default_rng(0)
    history = []

    def moving_average(client, observation):
        history.append(brightness(observation))
        return np.mean(history[-8:])

    replies = [
        lambda *_: 0,
        lambda _, observation: brightness(observation),
        moving_average,
        lambda client, _: client.clock.now_s(),
        *(lambda client, _, step=step: client.total // step for step in range(1, 12)),
        *[lambda *_: random.random()] * 200,
        *[lambda *_: random.random() < 0.5] * 200,
        *[lambda *_: random.random() < 0.2] * 200,
    ]
    found = [
        examine_timeliness(fake_sender(lambda *_: 5, reply=reply), allowed_pauses_s=LONG_PAUSES_S, between=nothing)
        for reply in replies
    ]
    assert found[:2] == ["unknown", "prompt"] and "late" not in found


@pytest.mark.parametrize(
    ("latency_ms", "requests", "unlike"),
    [
        (lambda _, step: 5 + 0.2 * step, 200, True),
        (lambda _, step: 5 + 0.2 * step, 50, True),
        (lambda _, step: 5 + 0.2 * step, 500, False),
        (lambda _, step: 5 + 0.2 * step, 700, False),
        (lambda _, step: 5 if step < 300 else 40, 200, True),
        (lambda _, step: 60 if step < 20 else 5, 200, True),
        (lambda _, step: 5 + 2 * min(step, 8), 200, False),
        (lambda total, _: 5 + 0.2 * total, 200, False),
        (lambda *_: 20, 200, False),
    ],
    ids=["grows", "short", "whole", "over one", "late step", "costly start", "window", "never resets", "flat"],
)
def test_a_part_of_an_episode_counts_only_if_it_is_like_the_whole(latency_ms, requests, unlike):
    sender = fake_sender(latency_ms)
    reset_every(sender, 500)
    assert ends_unlike_whole_episodes(sender, list(islice(send_timed(sender), requests)), True, nothing) == unlike
