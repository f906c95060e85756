import base64
import io

import numpy as np
import pytest
from PIL import Image

from vlaprof.common.errors import InputError
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.protocols.layout import Layout
from vlaprof.protocols.protocol import Protocol

PROTOCOL = Protocol(cameras={"left eye": {"height": 8, "width": 12}}, state_dim=4, instruction="wipe")
OBSERVATION = FixedInputs(PROTOCOL).timed(0)
IMAGE, STATE = OBSERVATION["images"]["left eye"], OBSERVATION["state"]


def fill(slot):
    layout = Layout(PROTOCOL.with_values(layout={"seen": "$image left eye", "a": {"b": [slot]}}))
    return layout.fill(OBSERVATION)["a"]["b"][0]


@pytest.mark.parametrize(
    ("slot", "expected"),
    [
        ("$image left eye chw float32", np.moveaxis(IMAGE, 2, 0) / np.float32(255)),
        ("$image left eye axes=1x2", np.stack([IMAGE, IMAGE])[None]),
        ("$state 1:3 float64 axes=1", STATE[None, 1:3].astype(np.float64)),
        ("$ones int64 axes=1x48", np.ones((1, 48), np.int64)),
    ],
)
def test_arrays(slot, expected):
    assert fill(slot).dtype == expected.dtype and np.array_equal(fill(slot), expected)


@pytest.mark.parametrize(
    ("slot", "expected"),
    [("$instruction", "wipe"), ("$json null", None), ("text", "text"), ("$state list", list(STATE))],
)
def test_values_that_are_no_arrays(slot, expected):
    assert fill(slot) == expected


def test_a_png_holds_the_same_pixels():
    assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(fill("$image left eye png")))), IMAGE)


@pytest.mark.parametrize(
    ("slot", "cause"),
    [
        ("$img left eye", "did you mean '$image'"),
        ("$image head", "no such camera"),
        ("False", "`$json false`"),
        ("$state chw", "'chw' is not one of"),
        ("$image left eye png chw", "no other word"),
        ("$ones axes=99999x99999", "above the limit"),
    ],
)
def test_a_mistake_is_named(slot, cause):
    with pytest.raises(InputError) as refusal:
        fill(slot)
    assert cause in str(refusal.value)


def test_a_camera_that_is_not_sent_would_make_the_record_untrue():
    with pytest.raises(InputError, match="does not send the camera 'left eye'"):
        Layout(PROTOCOL.with_values(layout={"state": "$state"}))


@pytest.mark.parametrize(
    ("slot", "ending"),
    [("$image depth png", "uint16; add `latest`."), ("$image depth latest jpeg", "uint16.")],
)
def test_latest_is_suggested_only_where_it_is_missing(slot, ending):
    camera = {"height": 8, "width": 8, "channels": 1, "dtype": "uint16", "history": 2}
    with pytest.raises(InputError) as refusal:
        Layout(Protocol(cameras={"depth": camera}, layout={"image": slot}))
    assert str(refusal.value).endswith(ending)
