"""An execution horizon that is too large names its setting, and one horizon makes one group of records."""

import pytest

from tests.records import WORKLOAD, make_record
from vlaprof.common.errors import InputError, PolicyError
from vlaprof.profiler.compare.comparability import differences_between, group_key
from vlaprof.profiler.measure.server import protocol_of
from vlaprof.profiler.spec.run import read_spec
from vlaprof.protocols.control import Description, resolve, with_reply_length
from vlaprof.protocols.protocol import Protocol

ADVICE = "execute 9 actions .* Set --execution-horizon to 8 or less"


def test_beyond_the_protocols_prediction():
    settings = {"policy": "demo", "protocol": {"prediction_horizon": 8}}
    with pytest.raises(InputError, match=ADVICE):
        protocol_of(read_spec({**settings, "execution_horizon": 9}))
    assert protocol_of(read_spec({**settings, "execution_horizon": 8})).execution_horizon == 8


@pytest.mark.parametrize(
    "described", [{}, {"prediction_horizon": 8}, {"prediction_horizon": 8, "execution_horizon": 4}]
)
def test_beyond_what_the_policy_describes_or_replies(described):
    with pytest.raises(PolicyError, match=ADVICE):
        with_reply_length(resolve(Protocol(execution_horizon=9), Description(**described), Protocol()), 8)


def test_a_horizon_that_the_policy_itself_describes_is_not_put_down_to_the_flag():
    with pytest.raises(PolicyError, match=r"describe\(\)"):
        with_reply_length(resolve(Protocol(), Description(execution_horizon=9), Protocol()), 8)


@pytest.mark.parametrize(("stated", "is_alike"), [(20, True), (None, True), (50, False)])
def test_records_are_grouped_as_they_are_compared(stated, is_alike):
    workload = WORKLOAD.changed(reply_shape=(20, 7))
    old, new = (
        make_record([1], protocol={"prediction_horizon": predicted, "execution_horizon": 20}, workload=workload)
        for predicted in (None, stated)
    )
    assert (not differences_between(old, new), group_key(old) == group_key(new)) == (is_alike, is_alike)
