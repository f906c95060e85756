"""Which observations are sent: generated ones and the user's frames, or recorded episodes."""

import math
from abc import ABC, abstractmethod
from pathlib import Path

from vlaprof.loadgen.observations.episodes.opening import Episodes
from vlaprof.loadgen.observations.episodes.replay import Place, RecordedInputs
from vlaprof.loadgen.observations.frames import cameras_in
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.record.schema import Replay
from vlaprof.protocols.protocol import MAX_REQUESTS, Protocol, ResetMode


class Observations(ABC):
    inputs: FixedInputs

    @abstractmethod
    def choose_requests(self, least: int, worthwhile: int, reset: ResetMode) -> int:
        """The length of a launch, where nobody gave one. `worthwhile` is what the time spent on starting justifies."""

    @abstractmethod
    def whole_rounds(self, least: int) -> int:
        """The fewest requests from that number up in which every task has its share."""

    @abstractmethod
    def make_ready(self, requests: int, progress: Progress) -> Replay | None:
        """Does whatever must not happen between timed requests. Returns what is replayed, if anything."""

    @abstractmethod
    def must_stay_in_order(self, reset: ResetMode) -> bool:
        """Whether another request in the middle of an episode would change what is measured."""

    @abstractmethod
    def episode_that_may_be_cut(self, requests: int) -> int | None:
        """The length of an episode, if ending inside one could make a launch unlike the whole workload."""

    @abstractmethod
    def place(self, index: int) -> Place | None:
        """Where in the replayed episodes a timed request's observation is from."""

    @abstractmethod
    def close(self) -> None: ...


class Generated(Observations):
    """Made from the protocol's seed, and from the user's frames if it has any."""

    def __init__(self, protocol: Protocol) -> None:
        self.inputs = FixedInputs(protocol)

    def choose_requests(self, least: int, worthwhile: int, reset: ResetMode) -> int:
        frames = self.inputs.own_frames
        requests = max(least, worthwhile, frames)
        if reset != "every_episode" or len(self.inputs.instructions) > 1:
            return self.whole_rounds(requests)
        episode = self.inputs.episode_requests
        episodes = max(1, round(requests / episode), math.ceil(frames / episode))
        return episodes * episode

    def whole_rounds(self, least: int) -> int:
        instructions = len(self.inputs.instructions)
        if instructions == 1:
            return least
        return _rounded_up(least, instructions * self.inputs.episode_requests)

    def make_ready(self, requests: int, progress: Progress) -> None:
        self.inputs.prepare(requests, progress.advance)

    def must_stay_in_order(self, reset: ResetMode) -> bool:
        return reset == "every_episode"

    def episode_that_may_be_cut(self, requests: int) -> int:
        return self.inputs.episode_requests

    def place(self, index: int) -> None:
        return None

    def close(self) -> None:
        pass


class Replayed(Observations):
    inputs: RecordedInputs

    def __init__(self, protocol: Protocol, episodes: Episodes) -> None:
        self.inputs = RecordedInputs(protocol, episodes)
        self._numbers: dict[int, int] = {}
        """From an episode's number in the dataset to its number among those that are replayed."""

    def choose_requests(self, least: int, worthwhile: int, reset: ResetMode) -> int:
        """The machine's speed plays no part, so that two runs replay the same observations."""
        return self.whole_rounds(least)

    def whole_rounds(self, least: int) -> int:
        return _rounded_up(least, self.inputs.choice().requests_in_a_round())

    def make_ready(self, requests: int, progress: Progress) -> Replay:
        progress.phase("Decoding the episodes")
        inputs = self.inputs
        inputs.prepare(requests, progress.advance)
        replayed = sorted({place.episode for place in inputs.places})
        self._numbers = {episode: number for number, episode in enumerate(replayed)}
        names = inputs.episodes.dataset.names
        return Replay(
            episodes=len(names),
            names=[names[episode] for episode in replayed],
            observations=len(inputs.places),
            all_requests=inputs.choice().all_requests,
            least_episodes=inputs.choice().least_episodes(),
            resized=inputs.resized(),
        )

    def must_stay_in_order(self, reset: ResetMode) -> bool:
        # A policy with no reset() may keep a history all the same.
        return reset != "every_request"

    def episode_that_may_be_cut(self, requests: int) -> int | None:
        first_episode = self.inputs.episode_requests
        return first_episode if requests < first_episode else None

    def place(self, index: int) -> Place:
        episode, step = self.inputs.place(index)
        return Place(self._numbers[episode], step)

    def close(self) -> None:
        self.inputs.close()


def _rounded_up(least: int, one_round: int) -> int:
    return min(MAX_REQUESTS, one_round * math.ceil(least / one_round))


def open_observations(protocol: Protocol) -> Observations:
    if protocol.episodes:
        return Replayed(protocol, Episodes(protocol.episodes))
    return Generated(protocol)


def inputs_of_the_data(protocol: Protocol, otherwise: Protocol) -> Protocol:
    """What is sent where neither the protocol nor the policy says."""
    if protocol.episodes:
        return Episodes(protocol.episodes).own_inputs()
    if protocol.frames:
        return otherwise.with_values(cameras=cameras_in(Path(protocol.frames)))
    return otherwise


def check_the_data(protocol: Protocol) -> str | None:
    """Finds a bad frame or a missing key before a long load. Returns the data's hash."""
    if not protocol.frames and not protocol.episodes:
        return None
    cameras = protocol.cameras or None
    if protocol.frames and not protocol.episodes and not cameras:
        cameras = cameras_in(Path(protocol.frames))
    return open_observations(protocol.with_values(cameras=cameras)).inputs.sha256()
