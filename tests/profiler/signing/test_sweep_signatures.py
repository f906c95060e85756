"""A sweep with `sign_key` gives only signed records, and signs none that it did not measure."""

from pathlib import Path

import pytest

from tests.profiler.signing.keys import forge, make_key, openssh_accepts, records_in, sig
from tests.support import vlaprof, write_policy


def sweep(key=""):
    Path("study").mkdir(exist_ok=True)
    if not Path("study/policy.py").exists():
        write_policy(name="study/policy.py")
    Path("study/sweep.yaml").write_text(f"policy: policy.py\ndevice: cpu\nrequests: 10\nwarmup: 0\nsign_key: {key}\n")
    return vlaprof("sweep", "study/sweep.yaml", "--json", "--keep-busy")


def is_reused(key):
    return sweep(key).json["cells"][0]["reused"]


def test_a_locked_key_is_refused_before_any_cell():
    result = sweep(make_key(passphrase="a passphrase"))
    assert result.code == 2 and "locked" in result.text and not Path("study/records").exists()


@pytest.mark.slow
def test_only_a_record_that_the_key_has_signed_is_reused(key):
    assert sweep().code == 0
    (unsigned,) = records_in("study/records")
    assert not is_reused("../keys/ada-key") and not sig(unsigned).exists()
    (signed,) = set(records_in("study/records")) - {unsigned}
    assert openssh_accepts(signed) and is_reused(key)
    assert b"ada-key" not in signed.read_bytes() + Path("study/records/sweep.html").read_bytes()
    forge(signed)
    assert not is_reused(key) and not openssh_accepts(signed)
