"""Our clients against vla-eval's real server, and our codecs against the libraries that the servers use."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.fakes.foreign import launchable
from tests.support import QUICK, vlaprof
from vlaprof.loadgen import codecs

pytestmark = pytest.mark.peers


@pytest.fixture
def attach(peer_python):
    def run(kind):
        script = Path(__file__).with_name("vla_eval_server.py")
        address, command = launchable(kind, python=peer_python("policy-servers"), script=script)
        return vlaprof("attach", address, "--api", "vla-eval", "--launch", command, *QUICK, "--json")

    return run


@pytest.mark.parametrize(("kind", "shape"), [("buffered", [1, 7]), ("whole", [16, 7])])
def test_every_request_to_vla_eval_runs_its_model(attach, kind, shape):
    record = attach(kind).json
    assert min(record["samples"]["request_ms"]) >= 30
    assert (record["workload"]["reply_shape"], record["policy"]["details"]["model_server"]) == (shape, "Sleeper")
    assert record["summary"]["peak_memory_gib"] > 0


def test_an_error_from_vla_eval_fails_the_run(attach):
    result = attach("broken")
    assert result.code == 3 and "no norm stats" in result.err


@pytest.mark.parametrize(
    ("codec", "library"),
    [
        (codecs.OPENPI, "from openpi_client.msgpack_numpy import packb as dumps, unpackb as loads"),
        (codecs.MSGPACK_NUMPY, "from msgpack_numpy import packb as dumps, unpackb as loads"),
        (codecs.JSON, "import json_numpy; loads = json_numpy.loads; dumps = lambda x: json_numpy.dumps(x).encode()"),
    ],
    ids=["openpi-client", "msgpack-numpy", "json-numpy"],
)
def test_the_library_reads_ours_and_we_read_its(peer_python, codec, library):
    arrays = [np.arange(24).reshape(2, 3, 4).T.astype(dtype) for dtype in ("u1", "f4", "f8", "i8")]
    script = f"{library}\nimport sys\nread = loads(sys.stdin.buffer.read())\n"
    script += "sys.stdout.buffer.write(dumps([array * 2 for array in read] + [read[1].max()]))"
    payload = codec.dumps(arrays)
    sent = payload.encode() if isinstance(payload, str) else payload
    *doubled, scalar = codec.loads(subprocess.check_output([peer_python("policy-servers"), "-c", script], input=sent))
    assert scalar == 23
    for array, back in zip(arrays, doubled, strict=True):
        assert back.dtype == array.dtype and np.array_equal(back, array * 2)
