import pytest

from vlaprof.common.errors import PolicyError
from vlaprof.protocols.control import Description, resolve, with_reply_length
from vlaprof.protocols.protocol import Protocol
from vlaprof.protocols.protocol_file import load_protocol

DEFAULTS = load_protocol("robotwin")


def test_cameras_that_differ_from_the_policys_stop_the_run():
    with pytest.raises(PolicyError, match=r"head 224×224.*reports top 480×640"):
        resolve(DEFAULTS, Description(cameras={"top": {"height": 480, "width": 640}}), DEFAULTS)


@pytest.mark.parametrize(("actions", "confirmed"), [(32, "prediction_horizon"), (16, "execution_horizon")])
def test_a_reply_may_hold_either_horizon(actions, confirmed):
    resolved = resolve(Protocol(prediction_horizon=32, execution_horizon=16), Description(), DEFAULTS)
    assert with_reply_length(resolved, actions).sources == {**resolved.sources, confirmed: "reported"}


def test_a_reply_of_neither_horizon_stops_the_run():
    with pytest.raises(PolicyError, match="holds 8 action"):
        with_reply_length(resolve(Protocol(prediction_horizon=32), Description(), DEFAULTS), 8)
