import io
import pickle
from pathlib import Path

import msgpack
import numpy as np
import pytest

from vlaprof.common.errors import PolicyError
from vlaprof.loadgen import codecs


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("unpickled").absolute(),)


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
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
