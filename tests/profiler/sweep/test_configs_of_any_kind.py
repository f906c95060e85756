"""A cell is measured again when a file that steers its policy changes, whatever that file is called."""

from pathlib import Path

import pytest

from tests.support import vlaprof, write_policy


@pytest.mark.slow
@pytest.mark.parametrize("name", ["config.gin", "settings"])
def test_a_changed_config_is_noticed(name):
    write_policy(
        load=f"self.ms = int(open({name!r}).read())", infer="time.sleep(self.ms / 1e3)\nreturn np.zeros((8, 7))"
    )
    Path("s.yaml").write_text("policy: policy.py\ndevice: cpu\nrequests: 5\nwarmup: 0")
    for ms in (1, 60):
        Path(name).write_text(str(ms))
        (cell,) = vlaprof("sweep", "s.yaml", "--keep-busy", "--json").json["cells"]
        assert cell["summary"]["latency_p95_ms"] >= ms
