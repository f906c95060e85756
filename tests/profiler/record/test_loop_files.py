import json
import os
from pathlib import Path

import pytest

from tests.support import vlaprof
from vlaprof import loop
from vlaprof.control_loop.result import as_json
from vlaprof.profiler.record.loop_files import is_a_loop


def a_recording():
    with loop(0.1, out=None) as recorder:
        for _ in range(2):
            recorder.tick()
            with recorder.span("camera"):
                recorder.no_action()
    return json.loads(as_json(recorder.result))


@pytest.mark.parametrize("number", [float("nan"), float("inf"), -1e308, 10**400], ids=["nan", "inf", "low", "long"])
@pytest.mark.parametrize("key", ["control_hz", "duration_ms"])
def test_an_impossible_number_is_refused(key, number):
    recording = a_recording()
    holder = recording if key == "control_hz" else recording["last_ticks"][0]["spans"][0]
    holder[key] = number
    Path("edited.loop.json").write_text(json.dumps(recording))
    result = vlaprof("report", "edited.loop.json")
    assert result.code == 2 and "is not a loop's recording" in result.text


def test_a_starved_loop_is_not_drawn_as_a_good_one():
    Path("starved.loop.json").write_text(json.dumps(a_recording()))
    assert vlaprof("report", "starved.loop.json").code == 0
    assert '<p class="verdict warn">' in Path("report.html").read_text()


def test_a_record_in_a_pipe_is_left_to_be_read():
    reader, writer = os.pipe()
    os.write(writer, b'{"schema_version": 3}')
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        assert not is_a_loop(Path(f"/dev/fd/{reader}"))
        assert pipe.read() == b'{"schema_version": 3}'
