"""What makes the observations on which actions are compared unlike each other.

Example number N is the same however many are asked for, so a short series can be held against a long one.
"""

import math
from collections.abc import Sequence

import numpy as np

from vlaprof.loadgen.observations.frames import GeneratedFootage, random_bytes
from vlaprof.protocols.observation import Frame
from vlaprof.protocols.protocol import DEFAULT_INSTRUCTION, Camera

_GOLDEN_SHARE = 0.6180339887
_WITH_THE_TIMED_INSTRUCTION = 3
"""A plain run keeps no more examples than this, and a text of another length can make a policy compile again."""
_INSTRUCTIONS = (
    DEFAULT_INSTRUCTION,
    "open the top drawer",
    "place the blue can in the basket",
    "fold the towel in half",
    "push the green block to the left of the bowl",
    "close the lid",
    "stack the yellow brick on the red one",
    "wipe the table with the sponge",
)


def example_instruction(stated: Sequence[str], number: int) -> str:
    """A policy may know no instructions but those that its user stated."""
    if list(stated) == [DEFAULT_INSTRUCTION] and number >= _WITH_THE_TIMED_INSTRUCTION:
        return _INSTRUCTIONS[number % len(_INSTRUCTIONS)]
    return stated[number % len(stated)]


def spread_place(number: int, places: int, seed: int) -> int:
    """Each number below `places` has a place of its own, and the first few are already spread over them all.

    An even seed takes the even places first, and an odd seed the odd ones. So two seeds in a row share no place
    until one of them has used half.
    """
    own = range(seed % 2, places, 2)
    if number < len(own):
        return _golden_choice(own, number, seed)
    return _golden_choice(range(1 - seed % 2, places, 2), number - len(own), seed)


def _golden_choice(places: range, number: int, seed: int) -> int:
    stride = round(len(places) * _GOLDEN_SHARE)
    while math.gcd(stride, len(places)) != 1:
        stride += 1
    start = int(np.random.PCG64(seed).random_raw())
    return places[(start + number * stride) % len(places)]


class VariedFootage:
    """A scene of its own, under a light of its own.

    The timed scene is grey on average, so a policy that pools its pixels could confuse its colours unnoticed.
    """

    def __init__(self, camera: Camera, source: np.random.PCG64) -> None:
        self._footage = GeneratedFootage(camera, source)
        draws = random_bytes(source, 6).astype(np.int32)
        self._contrast_percent = 70 + draws[:3] // 2
        self._level = 48 + draws[3:] * 5 // 8

    def frame(self, index: int, noise: Frame) -> Frame:
        plain = self._footage.frame(index, noise).astype(np.int32)
        lit: Frame = ((plain - 128) * self._contrast_percent // 100 + self._level).clip(0, 255).astype(np.uint8)
        return lit
