"""Times two warm servers in short turns, so that whatever the host does, it does to both."""

import bisect
import math
import random
from dataclasses import dataclass

from vlaprof.profiler.measure.launch import Plan
from vlaprof.profiler.measure.session import Session
from vlaprof.profiler.measure.timing import UNAFFECTED_BY_A_PAUSE_S

# Turns this short put both sides under the same state of the host.
_TURN_S = 0.1
_SHORTEST_TURN = 2
_LONGEST_TURN = 10
# A long episode is divided too, with no untimed request. Then 1 request in 50 is cold, which is too few to set a p95.
_TURN_INSIDE_AN_EPISODE = 50


@dataclass(frozen=True)
class Player:
    session: Session
    plan: Plan


@dataclass(frozen=True)
class Turn:
    untimed: int
    """These come first, and take the cost of caches and clocks that have gone cold."""
    timed: int


def take_turns(one: Player, other: Player, seed: int) -> None:
    """Both servers are resting before and after. An idle server is stopped, since its threads would otherwise spin."""
    for player, opponent in ((one, other), (other, one)):
        player.session.server.wake()
        player.session.start_timing(other_side_pid=opponent.session.server.pid)
        player.session.server.rest()
    request_s = max(one.plan.request_s, other.plan.request_s)
    own_turns = [plan_turns(player.plan, request_s, seed) for player in (one, other)]
    for player, turn in _interleaved(one, own_turns[0], other, own_turns[1]):
        player.session.server.wake()
        for _ in range(turn.untimed):
            player.session.send_untimed()
        player.session.time(turn.timed)
        player.session.server.rest()


def plan_turns(plan: Plan, request_s: float, seed: int) -> list[Turn]:
    """The turns are uneven, or a stall in every Nth request could always fall on an untimed one."""
    chance = random.Random(seed)
    usual_length = min(_LONGEST_TURN, max(_SHORTEST_TURN, math.ceil(_TURN_S / request_s)))
    turns = []
    done = 0
    while done < plan.requests:
        wanted = usual_length + chance.randint(-1, 1)
        if request_s >= UNAFFECTED_BY_A_PAUSE_S:
            turn = Turn(untimed=0, timed=wanted)
        elif plan.episode_ends is None:
            turn = Turn(untimed=1, timed=wanted)
        else:
            # An untimed request would enter the history of an episode, so a turn goes on until one is over.
            to_an_episode_end = _first_episode_end_from(done + wanted, plan.episode_ends, plan.requests) - done
            is_between_episodes = done == 0 or done in plan.episode_ends
            untimed = chance.randint(1, 2) if is_between_episodes else 0
            is_too_far = to_an_episode_end >= 2 * _TURN_INSIDE_AN_EPISODE
            turn = Turn(untimed, timed=_TURN_INSIDE_AN_EPISODE if is_too_far else to_an_episode_end)
        turns.append(Turn(turn.untimed, timed=min(turn.timed, plan.requests - done)))
        done += turn.timed
    return turns


def _first_episode_end_from(count: int, episode_ends: tuple[int, ...], requests: int) -> int:
    place = bisect.bisect_left(episode_ends, count)
    return episode_ends[place] if place < len(episode_ends) else requests


def _interleaved(one: Player, ones: list[Turn], other: Player, others: list[Turn]) -> list[tuple[Player, Turn]]:
    """By how far through its launch a turn begins, so that neither side ends long before the other.

    Where both are as far, they go first in turn: one, other, other, one.
    """
    scheduled = []
    for place, (player, turns) in enumerate(((one, ones), (other, others))):
        done = 0
        for number, turn in enumerate(turns):
            goes_second = (place + number) % 2
            scheduled.append((done / player.plan.requests, goes_second, player, turn))
            done += turn.timed
    scheduled.sort(key=lambda entry: entry[:2])
    return [(player, turn) for _, _, player, turn in scheduled]
