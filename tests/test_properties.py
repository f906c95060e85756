"""Properties that must hold for any input. The examples are derived from each test, so every run has the same."""

import json
from contextlib import suppress

import jsonschema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.records import make_record
from vlaprof.common.errors import PolicyError
from vlaprof.loadgen import codecs
from vlaprof.profiler.compare.ratio import unpaired_ratio
from vlaprof.profiler.record.record import json_schema, to_json
from vlaprof.profiler.record.statistics import p95_interval, percentile
from vlaprof.profiler.record.store import parse_record
from vlaprof.protocols import wire

seeded = settings(derandomize=True, deadline=None, database=None)
SCHEMA = jsonschema.Draft202012Validator(json_schema())
CODECS = st.sampled_from([codecs.OPENPI, codecs.VLA_EVAL, codecs.MSGPACK_NUMPY, codecs.NPY, codecs.JSON])
ARRAYS = arrays.arrays(st.sampled_from(["?", "u1", "<i4", "<u8", "<f2", "<f4", "<f8"]), arrays.array_shapes(max_dims=4))
TENSORS = st.dictionaries(st.text(), ARRAYS | st.text().map(wire.Text), max_size=4)
LATENCY_MS = st.floats(0.01, 1e6)
LAUNCHES = st.integers(1, 150).flatmap(
    lambda count: st.lists(
        arrays.arrays(float, count, elements=LATENCY_MS).map(np.ndarray.tolist), min_size=1, max_size=4
    )
)


def assert_same(found, expected):
    if isinstance(expected, wire.Text):
        assert found == expected
    else:
        assert found.dtype == expected.dtype and np.array_equal(found, expected, equal_nan=True)


def damaged(payload, data):
    place = data.draw(st.integers(0, len(payload)))
    return payload[:place] + data.draw(st.binary(max_size=3)) + payload[place + data.draw(st.integers(0, 3)) :]


@seeded
@given(TENSORS, st.booleans())
def test_tensors_cross_the_wire_unchanged(tensors, binary):
    parts = wire.encode("inputs", tensors, {}, binary=binary)
    decoded = wire.decode("inputs", memoryview(b"".join(parts)), str(len(parts[0]))).tensors
    assert list(decoded) == list(tensors)
    for name, tensor in tensors.items():
        assert_same(decoded[name], tensor)


@seeded
@given(TENSORS, st.data())
def test_a_damaged_message_is_refused_or_accounts_for_every_byte(tensors, data):
    parts = wire.encode("inputs", tensors, {})
    header, payload = parts[0], b"".join(parts[1:])
    changed = damaged(payload, data)
    if len(changed) != len(payload):
        with pytest.raises(wire.WireError):
            wire.decode("inputs", memoryview(header + changed), str(len(header)))
    try:
        decoded = wire.decode("inputs", memoryview(damaged(header + payload, data)), str(len(header))).tensors
    except wire.WireError:
        return
    assert sum(map(len, wire.encode("inputs", decoded, {})[1:])) == len(payload)


@seeded
@given(CODECS, ARRAYS, st.booleans())
def test_an_array_survives_every_codec_in_either_order(codec, array, transposed):
    array = array.T if transposed else array
    assert_same(codec.loads(codec.dumps({"a": [array]}))["a"][0], array)


@settings(seeded, max_examples=1000)
@given(CODECS, ARRAYS, st.data())
@pytest.mark.slow
def test_a_damaged_reply_is_refused_or_holds_no_objects(codec, array, data):
    payload = codec.dumps(array)
    with suppress(PolicyError):
        decoded = codec.loads(damaged(payload.encode() if isinstance(payload, str) else payload, data))
        assert not isinstance(decoded, np.ndarray) or decoded.dtype.kind in "biuf"


@seeded
@given(st.lists(LATENCY_MS, min_size=1, max_size=300))
def test_p95_is_the_least_value_that_95_percent_do_not_exceed(values):
    p95 = percentile(values, 95)
    assert 100 * sum(value < p95 for value in values) < 95 * len(values) <= 100 * sum(value <= p95 for value in values)


@seeded
@given(LAUNCHES, st.sampled_from([0.25, 4.0]))
def test_the_interval_holds_p95_has_its_ends_where_promised_and_scales(launches, factor):
    pooled = [value for launch in launches for value in launch]
    low, high = p95_interval(launches)
    if len(launches) > 1 and len(pooled) >= 72:
        assert min(pooled) <= low <= percentile(pooled, 95) <= high
    elif len(pooled) < 72:
        assert high is None
    assert low is None or min(pooled) <= low <= percentile(pooled, 95)
    scaled = p95_interval([[value * factor for value in launch] for launch in launches])
    assert scaled == pytest.approx(tuple(end and end * factor for end in (low, high)))


@settings(seeded, max_examples=40)
@given(LAUNCHES, LAUNCHES)
def test_swapping_old_and_new_inverts_the_ratio_and_its_interval(old, new):
    forward, backward = unpaired_ratio(old, new), unpaired_ratio(new, old)
    pairs = zip((forward.value, *forward.interval), (backward.value, *backward.interval[::-1]), strict=True)
    assert all((one is other is None) or np.isclose(one * other, 1) for one, other in pairs)


@settings(seeded, max_examples=60)
@given(LAUNCHES, st.text(), st.text(), st.floats(0.001, 1e3), st.floats(0.001, 1e5))
def test_a_record_comes_back_equal_and_verified(launches, name, instruction, memory_gib, control_hz):
    protocol = {"instruction": instruction, "control_hz": control_hz, "prediction_horizon": 50}
    record = make_record(*launches, name=name, memory_gib=memory_gib, protocol=protocol, limits={"min_d": 50})
    assert parse_record(to_json(record).encode(), "it") == record
    SCHEMA.validate(json.loads(to_json(record)))
