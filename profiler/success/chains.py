"""Success on chains of tasks, as in CALVIN, where a chain ends at its first failure."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from vlaprof.common.errors import InputError
from vlaprof.profiler.success.episodes import Episodes, Key, join_name
from vlaprof.profiler.success.summary import LEAST_EPISODES, Chain, Success, wilson_percent

_LAST_POSSIBLE_POSITION = 1000


@dataclass(frozen=True)
class _Sequence:
    name: str
    keys: dict[int, Key]
    """The key of each task that was logged, by its position counted from 0."""

    def length(self, outcomes: Mapping[Key, bool | None]) -> int:
        """How many tasks succeeded in a row."""
        length = 0
        while length in self.keys and outcomes[self.keys[length]]:
            length += 1
        return length

    def skips_a_position(self) -> bool:
        return len(self.keys) <= max(self.keys)


def judge_chains(episodes: Episodes) -> Success:
    sequences = _gather_sequences(episodes)
    full_length = 1 + max(max(sequence.keys) for sequence in sequences)
    lengths = [sequence.length(episodes.outcomes) for sequence in sequences]

    attempts = sum(lengths)
    unfinished = 0
    for sequence, length in zip(sequences, lengths, strict=True):
        if length in sequence.keys:
            # The task that ended the chain was attempted too.
            attempts += 1
        elif sequence.skips_a_position():
            raise InputError(f"The sequence {sequence.name} skips a position.")
        elif length < full_length:
            unfinished += 1

    is_decided = None not in episodes.outcomes.values()
    chain = Chain(sequences=len(sequences), mean_length_bounds=_mean_length_bounds(sequences, episodes))
    if is_decided:
        reached = [_count_at_least(lengths, least) for least in range(1, full_length + 1)]
        chain.at_least_pct = [100 * count / len(sequences) for count in reached]
        chain.at_least_wilson95 = [wilson_percent(count, len(sequences)) for count in reached]
        chain.mean_length = fmean(lengths)
    notes = []
    if unfinished:
        notes.append(f"{unfinished} chains stop before a failure or the end, and count as far as they got.")
    return Success(
        successes=sum(lengths) if is_decided else None,
        episodes=attempts,
        functional_check=len(sequences) < LEAST_EPISODES,
        chain=chain,
        notes=notes,
    )


def _gather_sequences(episodes: Episodes) -> list[_Sequence]:
    positions = {key: int(key[-1]) for key in episodes.outcomes}
    first = min(positions.values())
    last = max(positions.values())
    if first not in (0, 1) or last > _LAST_POSSIBLE_POSITION:
        raise InputError(f"The positions run from {first} to {last}, and must count the tasks of a chain from 0 or 1.")
    keys_of_sequence: dict[tuple[str, ...], dict[int, Key]] = defaultdict(dict)
    for key, position in positions.items():
        keys_of_sequence[key[:-1]][position - first] = key
    return [_Sequence(join_name(name), keys) for name, keys in keys_of_sequence.items()]


def _count_at_least(lengths: list[int], least: int) -> int:
    return sum(1 for length in lengths if length >= least)


def _mean_length_bounds(sequences: list[_Sequence], episodes: Episodes) -> tuple[float, float] | None:
    """With every disputed task counted as a failure, and then as a success."""
    if not episodes.disputed:
        return None
    at_worst = episodes.outcomes | dict.fromkeys(episodes.disputed, False)
    at_best = episodes.outcomes | dict.fromkeys(episodes.disputed, True)
    return (
        fmean(sequence.length(at_worst) for sequence in sequences),
        fmean(sequence.length(at_best) for sequence in sequences),
    )
