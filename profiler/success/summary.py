"""What `vlaprof success` finds, in the shape of its JSON."""

import math

from pydantic import BaseModel

LEAST_EPISODES = 30
"""Fewer episodes, or fewer chains, are only a functional check."""
_Z_95 = 1.959963984540054


class Rate(BaseModel):
    """The nulls are for repeats that disagree, with no time to decide between them."""

    successes: int | None
    episodes: int
    micro_pct: float | None = None
    """Over all the episodes."""
    wilson95: tuple[float, float] | None = None
    macro_pct: float | None = None
    """The mean over the tasks in each scene, and then over the scenes."""
    macro_wilson95: tuple[float, float] | None = None
    """From the effective number of episodes, which is smaller when they are weighted unequally."""


class Chain(BaseModel):
    sequences: int
    at_least_pct: list[float] | None = None
    """The shares of the chains in which at least 1, 2, 3 and so on tasks succeeded in a row."""
    at_least_wilson95: list[tuple[float, float]] | None = None
    mean_length: float | None = None
    mean_length_bounds: tuple[float, float] | None = None


class LostEpisode(BaseModel):
    episode: str
    missed: list[str]


class Success(Rate):
    bounds_pct: tuple[float, float] | None = None
    """With every repeat that disagrees counted as a failure, and as a success."""
    repeated: int = 0
    disagreeing: int = 0
    functional_check: bool = False
    """Too few episodes for the figures to be called a rate."""
    by: dict[str, dict[str, Rate]] = {}
    chain: Chain | None = None
    momentary: Rate | None = None
    """Under a criterion: by its first requirement alone, at any step."""
    lost: list[LostEpisode] = []
    """The momentary successes that are no strict ones."""
    notes: list[str] = []


def wilson_percent(successes: float, episodes: float) -> tuple[float, float]:
    """Wilson's 95% interval for a success rate."""
    share = successes / episodes
    correction = _Z_95**2 / episodes
    centre = share + correction / 2
    half_width = _Z_95 * math.sqrt(max(0, share * (1 - share)) / episodes + correction / episodes / 4)
    low = 100 * (centre - half_width) / (1 + correction)
    high = 100 * (centre + half_width) / (1 + correction)
    return max(0.0, low), min(100.0, high)
