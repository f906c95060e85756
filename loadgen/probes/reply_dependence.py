"""Tests whether each reply depends on its own observation, by sending one of two observations at random.

A queued action was computed earlier, so it cannot depend on which of the two was sent.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from vlaprof.loadgen.probes.refills import least_refill_ms, typical_pop_ms
from vlaprof.loadgen.sender import Sample, Sender
from vlaprof.protocols.observation import Observation

_LEAST_Z_SCORE = 4.0


@dataclass(frozen=True)
class SentView:
    sample: Sample
    side: bool
    """Which of the two observations was sent."""
    reply: np.ndarray


def send_probes(sender: Sender, observation_for: Callable[[bool], Observation]) -> Iterator[SentView]:
    """Sends one of two observations at random, for as long as the caller asks for more."""
    source = np.random.PCG64(0)
    while True:
        side = bool(source.random_raw() & 1)
        sample = sender.send_untimed(observation=observation_for(side))
        yield SentView(sample, side, sender.validator.last)


def replies_follow(probes: Sequence[SentView]) -> bool:
    sides = np.array([1 if probe.side else -1 for probe in probes])
    return _moves_further_after_a_switch(probes, sides) or _moves_towards_its_side(probes, sides)


def _moves_further_after_a_switch(probes: Sequence[SentView], sides: np.ndarray) -> bool:
    ranks = _ranks([probe.sample.reply_move for probe in probes[1:]])
    switched = np.where(sides[1:] != sides[:-1], 1, -1)
    return _sum_is_above_chance((ranks - ranks.mean()) * switched)


def _moves_towards_its_side(probes: Sequence[SentView], sides: np.ndarray) -> bool:
    """A reply that is smoothed over time moves in the direction that earlier replies to the same observation did."""
    samples = [probe.sample for probe in probes]
    work_ms = np.array([sample.work_ms for sample in samples[1:]])
    # A refill follows its observation in any policy, so only the fast requests count.
    is_fast = work_ms < least_refill_ms(typical_pop_ms(samples))
    moves = np.diff([probe.reply for probe in probes], axis=0)
    signed_moves = (moves * sides[1:, None])[is_fast]
    earlier_directions = signed_moves.cumsum(axis=0)[:-1]
    agreements = np.sign((signed_moves[1:] * earlier_directions).sum(axis=1))
    return _sum_is_above_chance(agreements)


def _ranks(values: Sequence[float]) -> np.ndarray:
    """Equal values share the middle of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: np.ndarray = (counts.cumsum() - counts / 2)[places]
    return ranks


def _sum_is_above_chance(terms: np.ndarray) -> bool:
    """If the terms' signs were random, their norm would be the standard deviation of their sum."""
    return bool(terms.sum() > _LEAST_Z_SCORE * np.linalg.norm(terms))
