"""Where a run's observations come from: generated, the user's frames, or recorded episodes."""

from pathlib import Path

from vlaprof.loadgen.observations.episodes.opening import Episodes
from vlaprof.loadgen.observations.episodes.replay import RecordedInputs
from vlaprof.loadgen.observations.frames import cameras_in
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.protocols.protocol import Protocol


def inputs_of_the_data(protocol: Protocol, otherwise: Protocol) -> Protocol:
    """What is sent where neither the protocol nor the policy says."""
    if protocol.episodes:
        return Episodes(protocol.episodes).own_inputs()
    return otherwise.with_values(cameras=cameras_in(Path(protocol.frames))) if protocol.frames else otherwise


def open_inputs(protocol: Protocol) -> FixedInputs:
    return RecordedInputs(protocol, Episodes(protocol.episodes)) if protocol.episodes else FixedInputs(protocol)


def check_the_data(protocol: Protocol) -> str | None:
    """Finds a bad frame or a missing key before a long load. Returns the data's hash."""
    if not protocol.frames and not protocol.episodes:
        return None
    cameras = protocol.cameras or (None if protocol.episodes else inputs_of_the_data(protocol, Protocol()).cameras)
    return open_inputs(protocol.with_values(cameras=cameras)).sha256()
