"""Which observations are sent: generated ones and the user's frames, or recorded episodes."""

import math
from abc import ABC, abstractmethod
from pathlib import Path

from vlaprof.loadgen.observations.episodes.opening import Episodes
from vlaprof.loadgen.observations.episodes.replay import Place, RecordedInputs
from vlaprof.loadgen.observations.frames import cameras_in
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.loadgen.sender import Sender
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.record.schema import Replay
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.protocols.protocol import Protocol, ResetMode

_MOST_WAKING_REQUESTS = 3


class Observations(ABC):
    inputs: FixedInputs

    @abstractmethod
    def choose_requests(self, least: int, worthwhile: int, reset: ResetMode) -> int:
        """The length of a launch, where nobody gave one. `worthwhile` is what the time spent on starting justifies."""

    @abstractmethod
    def make_ready(self, requests: int, sender: Sender, progress: Progress) -> Replay | None:
        """Does whatever must not happen between timed requests. Returns what is replayed, if anything."""

    @abstractmethod
    def must_stay_in_order(self, reset: ResetMode) -> bool:
        """Whether another request in the middle of an episode would change what is measured."""

    @abstractmethod
    def episode_that_may_be_cut(self, requests: int) -> int | None:
        """The length of an episode, if ending inside one could make a launch unlike the whole workload."""

    @abstractmethod
    def place(self, index: int) -> Place | None:
        """Where in the recorded episodes a timed request's observation is from."""

    @abstractmethod
    def close(self) -> None: ...


class Generated(Observations):
    """Made from the protocol's seed, and from the user's frames if it has any."""

    def __init__(self, protocol: Protocol) -> None:
        self.inputs = FixedInputs(protocol)

    def choose_requests(self, least: int, worthwhile: int, reset: ResetMode) -> int:
        frames = self.inputs.own_frames
        requests = max(least, worthwhile, frames)
        if reset != "every_episode":
            return requests
        episode = self.inputs.episode_requests
        episodes = max(1, round(requests / episode), math.ceil(frames / episode))
        return episodes * episode

    def make_ready(self, requests: int, sender: Sender, progress: Progress) -> None:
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
        self._waking_requests = min(_MOST_WAKING_REQUESTS, protocol.warmup)

    def choose_requests(self, least: int, worthwhile: int, reset: ResetMode) -> int:
        """The machine's speed plays no part, so that two runs replay the same observations."""
        one_round = self.inputs.whole_episodes(LEAST_SCORED_REQUESTS)
        return one_round * math.ceil(least / one_round)

    def make_ready(self, requests: int, sender: Sender, progress: Progress) -> Replay:
        progress.phase("Decoding the episodes")
        inputs = self.inputs
        inputs.prepare(requests, progress.advance)
        # The device has been idle meanwhile.
        for _ in range(self._waking_requests):
            sender.send_untimed()
        names = inputs.episodes.dataset.names
        return Replay(
            episodes=len(names),
            names=names[: inputs.places[-1].episode + 1],
            observations=len(inputs.places),
            resized=inputs.resized(),
        )

    def must_stay_in_order(self, reset: ResetMode) -> bool:
        # A policy with no reset() may keep a history all the same.
        return reset != "every_request"

    def episode_that_may_be_cut(self, requests: int) -> int | None:
        first_episode = self.inputs.episode_requests
        return first_episode if requests < first_episode else None

    def place(self, index: int) -> Place:
        return self.inputs.place(index)

    def close(self) -> None:
        self.inputs.close()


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
