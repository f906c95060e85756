import io
import pickle
from pathlib import Path

import msgpack
import numpy as np
import pytest

from vlaprof.loadgen import codecs
from vlaprof.protocols.errors import PolicyError

ALL = [codecs.OPENPI, codecs.VLA_EVAL, codecs.MSGPACK_NUMPY, codecs.NPY, codecs.JSON]


@pytest.mark.parametrize("codec", ALL)
def test_arrays_of_any_type_and_order_come_back_equal(codec):
    random = np.random.default_rng(0)
    for dtype in ("u1", "<i8", ">f4", "<f2", "?"):
        for _ in range(20):
            array = (random.random(random.integers(1, 5, random.integers(1, 5))) * 9).astype(dtype).T
            back = codec.loads(codec.dumps({"a": [array]}))["a"][0]
            assert back.dtype == array.dtype and np.array_equal(back, array)


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("unpickled").absolute(),)


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def test_objects_and_false_shapes_are_refused_and_nothing_is_unpickled():
    replies = [
        {b"nd": True, b"type": [["", "|O"]], b"kind": b"O", b"shape": [1], b"data": pickle.dumps(Touches())},
        {"__ndarray_class__": True, "as_npy": npy(np.array([Touches()]))},
        {"__ndarray_class__": True, "as_npy": npy(np.zeros(4)).replace(b"(4,)", b"(9,)")},
        {b"__ndarray__": True, b"data": bytes(8), b"dtype": "|O", b"shape": [1]},
        {b"__ndarray__": True, b"data": bytes(8), b"dtype": "<f4", b"shape": [2**40]},
    ]
    for payload in (*map(msgpack.packb, replies), pickle.dumps(Touches())):
        with pytest.raises(PolicyError):
            codecs.OPENPI.loads(payload)
    assert not Path("unpickled").exists()
