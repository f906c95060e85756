"""Two exact tests, for a policy that repeats itself when it is seeded. Each sends two observations, A and B."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, product
from typing import Literal

import numpy as np

from vlaprof.loadgen.sender import Sender

# No queue, and no reply that lags behind, can give one reply for each A of these and another for each B.
ALTERNATION = "ABAAB"
# A GPU adds in no fixed order, so replies count as the same if they differ by far less than others do.
_CLEAR_FACTOR = 20

Varied = Literal["view", "state"]
"""What differs between A and B: only the images, or the state too."""
Alternation = Literal["follows", "constant", "unclear"]
Replay = Literal["follows", "only_the_first_follows", "lags", "constant", "unclear"]


@dataclass(frozen=True)
class Prober:
    sender: Sender
    seed: Callable[[int], None]
    between: Callable[[], None]

    def reply_to(self, side: str, varied: Varied) -> np.ndarray:
        is_b = side == "B"
        observation = self.sender.inputs.contrast(None, view=is_b, state=is_b and varied == "state")
        self.sender.send_untimed(observation=observation)
        self.between()
        return self.sender.validator.last

    def replies_after_a_reset(self, sides: str, varied: Varied) -> list[np.ndarray]:
        self.seed(0)
        self.sender.reset()
        return [self.reply_to(side, varied) for side in sides]


def alternate(prober: Prober, varied: Varied) -> Alternation:
    """Is a reply a function of its own observation alone? That holds for any policy that keeps no history."""
    replies: dict[str, list[np.ndarray]] = {"A": [], "B": []}
    for side in ALTERNATION:
        prober.seed(0)
        replies[side].append(prober.reply_to(side, varied))
    same_side = [*combinations(replies["A"], 2), *combinations(replies["B"], 2)]
    noise = max(_distance(one, other) for one, other in same_side)
    effect = min(_distance(one, other) for one, other in product(replies["A"], replies["B"]))
    if effect > _CLEAR_FACTOR * noise:
        return "follows"
    if effect == noise == 0:
        return "constant"
    return "unclear"


def replay(prober: Prober, varied: Varied) -> Replay:
    """After a reset, does a reply change when only its own observation does? A queued one cannot.

    The third reply is asked too, since a policy may wait for two observations before it fills its queue.
    """
    usual = prober.replies_after_a_reset("AAA", varied)
    again = prober.replies_after_a_reset("AAA", varied)
    noise = max(_distance(one, other) for one, other in zip(usual, again, strict=True))

    def follows(sides: str) -> bool:
        last = prober.replies_after_a_reset(sides, varied)[-1]
        return _distance(last, usual[len(sides) - 1]) > _CLEAR_FACTOR * noise

    second_follows = follows("AB")
    if second_follows:
        return "follows" if follows("AAB") else "lags"
    if follows("B"):
        return "only_the_first_follows"
    return "constant" if noise == 0 else "unclear"


def _distance(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.abs(one - other).sum())
