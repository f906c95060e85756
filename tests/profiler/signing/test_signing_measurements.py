"""`sign_key`, wherever a record is written."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

import vlaprof as api
from tests.profiler.signing.keys import make_key, openssh_accepts, own_agent, records_in, sig, ssh_keygen
from tests.support import QUICK, hosted, started, vlaprof, wait_for, write_policy

FEW = {"device": "cpu", "requests": 20, "warmup": 2}


def assert_signed(count, folder="records"):
    paths = records_in(folder)
    assert len(paths) == count and all(map(openssh_accepts, paths))
    for file in Path(folder).iterdir():
        assert b"ada-key" not in file.read_bytes() and b"PRIVATE KEY" not in file.read_bytes(), file


def too_open():
    key = make_key("open")
    key.chmod(0o644)
    return key


def lone_public_key():
    key = make_key("gone")
    key.unlink()
    return f"{key}.pub"


def with_windows_line_ends():
    key = make_key("windows")
    key.write_bytes(key.read_bytes().replace(b"\n", b"\r\n"))
    return key


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: "missing", "no such file"),
        (lambda: "", "--sign-key"),
        (lambda: ".", "not a file"),
        (lambda: "policy.py", "not an OpenSSH key"),
        (lambda: make_key(passphrase="a passphrase"), "locked with a passphrase"),
        (lambda: f"{make_key(passphrase='a passphrase')}.pub", "locked with a passphrase"),
        (too_open, "chmod 600"),
        (lone_public_key, "no ssh-agent holds"),
        (with_windows_line_ends, "line ends of Windows"),
    ],
)
def test_a_key_that_cannot_sign_is_refused_before_the_policy_is_loaded(make, words):
    policy = write_policy(load="open('loaded', 'w')")
    key = make()
    for command in ("run", "ab", "optimize"):
        result = vlaprof(command, policy, "--device", "cpu", "--sign-key", key)
        assert result.code == 2 and words in result.text, result.text
    result = vlaprof("reference", "--small", "--sign-key", key)
    assert result.code == 2 and words in result.text
    assert not Path("loaded").exists() and not Path("records").exists()


def test_without_openssh_a_signed_run_is_refused(key):
    result = vlaprof("run", write_policy(), *QUICK, "--sign-key", key, env={"PATH": "/nowhere"})
    assert result.code == 2 and "openssh-client" in result.text and not Path("records").exists()


def test_a_run_is_signed_and_its_record_does_not_name_the_key(key):
    result = vlaprof("run", write_policy(), "--sign-key", key, *QUICK, f"--sign-key={key}", "--json")
    assert result.code == 0 and "Signature: records/" in result.err
    assert result.json["command"] == ["vlaprof", "run", "policy.py", *QUICK, "--json"]
    assert_signed(1)
    assert result.out == records_in()[0].read_text()


@pytest.mark.slow
def test_an_incomplete_record_is_signed(key):
    assert vlaprof("run", write_policy(load="raise ValueError('no')"), *QUICK, "--sign-key", key).code == 3
    assert_signed(1)


@pytest.mark.slow
def test_a_locked_key_signs_through_an_agent(key, monkeypatch):
    with own_agent(monkeypatch):
        subprocess.run(["ssh-add", key], check=True)
        assert ssh_keygen("-p", "-P", "", "-N", "a passphrase", "-f", key).returncode == 0
        assert vlaprof("run", write_policy(), *QUICK, "--sign-key", f"{key}.pub").code == 0
    assert_signed(1)


@pytest.mark.slow
def test_a_key_that_goes_away_costs_only_the_signature(key):
    result = vlaprof("run", write_policy(load=f"os.remove({str(key)!r})"), *QUICK, "--sign-key", key)
    (path,) = records_in()
    assert result.code == 2 and "The record is not signed" in result.text and not sig(path).exists()
    assert api.load(path).status == "complete"


@pytest.mark.slow
def test_an_interrupted_record_is_signed(key):
    policy = write_policy(infer="open('began', 'w'); time.sleep(0.05); return np.zeros((8, 7))")
    with started("run", policy, "--device", "cpu", "--requests", 1000, "--sign-key", key) as process:
        wait_for(Path("began").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert_signed(1)


@pytest.mark.slow
def test_a_rescued_record_has_its_signature_beside_it(key):
    policy = write_policy(load="os.rename('records', 'moved'); open('records', 'w')")
    result = vlaprof("run", policy, *QUICK, "--sign-key", key, env={"XDG_CACHE_HOME": str(Path("cache").absolute())})
    (rescued,) = Path("cache").glob("vlaprof/vlaprof-rescued-*")
    assert result.code == 2
    assert_signed(1, rescued)


@pytest.mark.slow
def test_attach_and_both_sides_of_an_ab_are_signed(key):
    policy = write_policy()
    with hosted(policy) as url:
        assert vlaprof("attach", url, "--api", "triton", *QUICK, "--sign-key", key).code == 0
    Path("settings.yaml").write_text("sign_key: keys/ada-key\n")
    vlaprof("ab", policy, *QUICK, "--launches", 1, "--settings", "settings.yaml")
    assert_signed(3)
    assert "Both sides must have the same" in vlaprof("ab", policy, "--new", f"sign_key={key}").text


@pytest.mark.slow
def test_every_record_of_optimize_is_signed(key):
    policy = write_policy(
        load="self.steps = settings.integration_steps or 8",
        infer="time.sleep(0.01 * self.steps); return observation['state'][:7] * np.ones((8, 1))",
    )
    result = vlaprof(
        "optimize",
        policy,
        *QUICK,
        "--try-steps",
        1,
        "--max-action-error",
        0.1,
        "--launches",
        3,
        "--sign-key",
        key,
        "--json",
    )
    assert result.json["new_record_file"], result.text
    assert len(records_in()) >= 2
    assert_signed(len(records_in()))


@pytest.mark.slow
def test_in_python_the_signature_follows_the_record(key):
    record = api.measure(write_policy(), sign_key=key, **FEW)
    assert not Path("records").exists() and api.verify(record, signers="signers").signer == "ada@lab.example"
    record.save("records")
    assert_signed(1)
    assert "sign" not in json.dumps(record.command)
    with pytest.raises(api.InputError, match="no such file"):
        api.measure("policy.py", sign_key="missing", **FEW)
