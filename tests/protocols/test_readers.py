"""What a client packs by a layout is what the server must get back."""

import numpy as np
import pytest

from vlaprof.common.errors import InputError
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.protocols.control import Description, resolve
from vlaprof.protocols.layout import Layout
from vlaprof.protocols.layout_reader import LayoutReader
from vlaprof.protocols.message_values import MessageError
from vlaprof.protocols.name_reader import NameReader
from vlaprof.protocols.observation import flattened
from vlaprof.protocols.protocol_file import load_protocol

PLAIN = {"cameras": {"top": {"height": 8, "width": 12}}, "state_dim": 4}
RICH = {
    "cameras": {"top": {"height": 8, "width": 12}, "far": {"height": 8, "width": 8, "channels": 1, "dtype": "uint16"}},
    "state": {"arm": 3, "grip": 1},
    "arrays": {"force": {"shape": [2, 3]}},
    "history": 2,
}
FRAME = np.arange(8 * 12 * 3).reshape(8, 12, 3).astype(np.uint8)


def resolved(protocol):
    return resolve(load_protocol(protocol), Description(), load_protocol("robotwin"))


def assert_same(read, original):
    assert read["instruction"] == original["instruction"]
    assert flattened(read).keys() == flattened(original).keys()
    for key, array in flattened(read).items():
        np.testing.assert_array_equal(array, flattened(original)[key], strict=True)
        assert array.flags.writeable and array.flags.c_contiguous


@pytest.mark.parametrize(
    ("inputs", "layout"),
    [
        (PLAIN, {"a": "$image top chw float32", "b": ["$state 2:4 float64", "$state 0:2 list"]}),
        (PLAIN, {"a": {"b": "$image top png"}, "s": "$state axes=1x2", "n": "$json 1", "mask": "$ones bool"}),
        (PLAIN, {"a": "$image top list", "s": "$state"}),
        (PLAIN, {"a": "$image top float16 axes=1", "s": "$state"}),
        (RICH, {"a": "$image top chw", "d": "$image far float32", "s": "$state", "f": "$array force"}),
        (RICH, {"a": "$image top", "d": "$image far", "s": ["$state grip", "$state arm"], "f": "$array force"}),
    ],
)
def test_a_layout_is_read_as_it_is_filled(inputs, layout):
    found = resolved({**inputs, "layout": {**layout, "text": ["$instruction"]}})
    observation = FixedInputs(found.protocol).warmup(0)
    assert_same(LayoutReader(found).read(Layout(found.protocol).fill(observation)), observation)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"layout": {"a": "$image top", "s": "$state 0:3"}}, "leaves out 1 of them, from number 3"),
        ({"layout": {"a": "$image top", "s": "$state 0:5"}}, "reaches past the state"),
        ({"layout": {"a": "$image top latest", "s": "$state"}, "history": 2}, "only its latest step"),
    ],
)
def test_a_layout_that_would_lose_inputs_is_refused(more, words):
    with pytest.raises(InputError, match=words):
        LayoutReader(resolved({**PLAIN, **more}))


@pytest.mark.parametrize("inputs", [PLAIN, {}])
@pytest.mark.parametrize(
    "message",
    [
        {"images": {"top": FRAME.transpose(2, 0, 1)}, "state": np.arange(4.0), "prompt": "go"},
        {"observation/top": FRAME, "observation/state": [0, 1, 2, 3], "prompt": b"go"},
        {"observation.images.top": FRAME, "observation.state": np.arange(4), "task": "go", "id": 7},
    ],
)
def test_without_a_layout_inputs_are_found_by_name(inputs, message):
    expected = {"images": {"top": FRAME}, "state": np.arange(4, dtype=np.float32), "instruction": "go"}
    assert_same(NameReader(resolved(inputs), "prompt").read(message), expected)


def test_named_parts_and_histories_are_found_by_name():
    observation = FixedInputs(resolved(RICH).protocol).warmup(0)
    assert_same(NameReader(resolved(RICH), "instruction").read(observation), observation)


@pytest.mark.parametrize("layout", [None, {"top": "$image top", "state": "$state", "prompt": "$instruction"}])
@pytest.mark.parametrize(
    "change",
    [
        {"top": None},
        {"top": FRAME[:4]},
        {"top": FRAME / 255},
        {"top": FRAME.astype(np.int32) + 300},
        {"state": np.zeros(5)},
        {"state": [[1], [1, 2]]},
        {"state": "up"},
        {"prompt": 3},
    ],
)
def test_a_refusal_lists_what_was_expected(layout, change):
    found = resolved({**PLAIN, "layout": layout})
    reader = LayoutReader(found) if layout else NameReader(found, "prompt")
    with pytest.raises(MessageError, match=r"Expected: .*top' \(8×12×3 uint8\), 'state' \(4 float32\)") as raised:
        reader.read({"top": FRAME, "state": np.zeros(4), **change})
    assert repr(next(iter(change))) in str(raised.value).splitlines()[0]


def test_a_state_of_another_name_is_not_dropped():
    with pytest.raises(MessageError, match="has no 'state'"):
        NameReader(resolved({}), "prompt").read({"top": FRAME, "observation/joint_position": np.zeros(7)})


def test_only_the_users_own_instruction_stands_in_for_a_missing_one():
    message = {"top": FRAME, "state": np.zeros(4)}
    assert NameReader(resolved(PLAIN), "prompt").read(message)["instruction"] == ""
    assert NameReader(resolved({**PLAIN, "instruction": "fold"}), "prompt").read(message)["instruction"] == "fold"
