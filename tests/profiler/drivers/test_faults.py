"""Bad input leaves no record. A policy's fault leaves an incomplete one. Neither leaves a server."""

import json
import signal
from pathlib import Path

import pytest

from tests.support import QUICK, is_gone, started, vlaprof, wait_for, write_policy, write_weights
from vlaprof.profiler.measure.own_server import OwnServer

NOTE_PID = "open('pid', 'w').write(str(os.getpid()))\n"


def at_the_fifth_timed_request(statement):
    return {"infer": f"if self.calls == 15:\n    {statement}\nreturn np.zeros((8, 7))"}


@pytest.mark.parametrize(
    ("policy", "cause", "timed_requests"),
    [
        ({"load": "import not_installed"}, "No module named 'not_installed' (policy.py, line", 0),
        ({"load": "raise RuntimeError('CUDA out of memory.')"}, "ran out of memory while loading", 0),
        ({"load": "sys.exit(0)"}, "SystemExit", 0),
        ({"load": "os._exit(7)"}, "exited with code 7", 0),
        ({"body": "def describe(self): return {'integration_steps': 10}"}, "integration_steps was to be 4", 0),
        ({"infer": "return 'error'"}, "not an array of numbers", 0),
        ({"infer": "return np.zeros((2, 8, 7))"}, "shape (2, 8, 7)", 0),
        ({"infer": "return np.zeros((0, 7))"}, "shape (0, 7)", 0),
        (at_the_fifth_timed_request("return np.full((8, 7), np.nan)"), "NaN", 4),
        (at_the_fifth_timed_request("return np.zeros((7, 7))"), "changed shape, from (8, 7) to (7, 7)", 4),
        (at_the_fifth_timed_request("1 / 0"), "ZeroDivisionError", 4),
        (at_the_fifth_timed_request("np.ones(2**50)"), "ran out of memory", 4),
        (at_the_fifth_timed_request("import ctypes; ctypes.string_at(0)"), "Segmentation fault", 4),
        (at_the_fifth_timed_request("os.kill(os.getpid(), 9)"), "runs out of memory", 4),
        (at_the_fifth_timed_request("time.sleep(300)"), "raise --timeout", 4),
    ],
)
@pytest.mark.slow
def test_a_policys_fault_is_named_and_what_was_measured_is_kept(policy, cause, timed_requests):
    size = write_weights("w.safetensors")
    file = write_policy(**{**policy, "load": NOTE_PID + policy.get("load", "")})
    timeout = ("--timeout", 5) if "--timeout" in cause else ()
    result = vlaprof("run", file, *QUICK, "--steps", 4, *timeout, "--checkpoint", "w.safetensors", "--json")
    record = result.json
    assert (result.code, record["status"]) == (3, "incomplete")
    assert cause in record["fault"] and cause in result.err
    assert len(record["samples"]["request_ms"]) == timed_requests
    assert record["summary"]["latency_p95_ms"] is record["summary"]["d_score"] is None
    assert record["summary"]["weights_gb"] == size / 1e9
    assert vlaprof("verify", next(Path("records").glob("*.json"))).code == 0
    assert is_gone(int(Path("pid").read_text()))


def test_a_hang_while_loading_ends_with_its_place_in_the_log(monkeypatch):
    wait_until_ready = OwnServer.wait_until_ready

    def from_when_it_hangs(*arguments):
        wait_for(Path("hanging").exists)
        return wait_until_ready(*arguments)

    monkeypatch.setattr(OwnServer, "wait_until_ready", from_when_it_hangs)
    policy = write_policy(load="open('hanging', 'w').close(); time.sleep(300)")
    result = vlaprof("run", policy, *QUICK, "--startup-timeout", 1)
    assert result.code == 3 and "--startup-timeout" in result.err
    assert "policy.py" in next(Path("records").glob("*.log")).read_text().split("\n", 1)[1]


@pytest.mark.slow
def test_a_first_request_may_take_longer_than_a_timed_one():
    policy = write_policy(infer="time.sleep(6 if self.calls == 1 else 0)\nreturn np.zeros((8, 7))")
    result = vlaprof("run", policy, *QUICK, "--timeout", 5, "--json")
    assert result.code == 0 and result.json["samples"]["launches"][0]["first_request_ms"] >= 6000


@pytest.mark.slow
def test_a_file_that_does_not_parse_names_its_line():
    Path("broken.py").write_text("x = 1\ndef load(:\n")
    result = vlaprof("run", "broken.py", *QUICK)
    assert result.code == 3 and "broken.py, line 2" in result.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("nothing.py",), "does not exist"),
        (("dem",), "POLICY is demo"),
        (("nobody/nothing",), "Hugging Face did not supply it"),
        ((".",), "not a LeRobot checkpoint"),
        (("demo", "--option", "sise=1b"), "did you mean 'size'"),
        (("policy.py", "--option", "size"), "KEY=VALUE"),
        (("policy.py", "--protocol", "p.yaml"), "unknown key 'reqests' (did you mean 'requests'?)"),
        (("policy.py", "--precision", "int8"), "choose from fp32"),
        (("policy.py", "--requests", "0"), "--requests is '0'"),
        (("policy.py", "--device", "tpu"), "Choose auto"),
        (("policy.py", "--device", "cuda:9"), "no such GPU"),
        (("policy.py", "--python", "nowhere"), "not an interpreter"),
        (("policy.py", "--checkpoint", "lfs.safetensors"), "git lfs pull"),
        (("policy.py", "--checkpoint", ""), "is empty"),
        (("policy.py", "--out", "policy.py/records"), "Cannot write to the folder"),
    ],
)
def test_bad_input_is_refused_before_the_policy_loads(arguments, cause):
    write_policy(load=NOTE_PID)
    Path("p.yaml").write_text("reqests: 5")
    Path("lfs.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    result = vlaprof("run", arguments[0], *QUICK, *arguments[1:], "--json")
    assert result.code == 2
    assert cause in result.err and cause in result.json["error"]
    assert not list(Path().glob("records/*")) and not Path("pid").exists()


ENDLESS = {
    "load": """
        import subprocess
        child = subprocess.Popen(["sleep", "120"], start_new_session=True)
        self.pids = f"{os.getpid()} {child.pid}"
    """,
    "infer": """
        if self.calls == 30:
            open("partial", "w").write(self.pids)
            os.rename("partial", "pids")
            time.sleep(120)
        return np.zeros((8, 7))
    """,
}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_no_process_outlives_the_command(number):
    with started("run", write_policy(**ENDLESS), *QUICK, "--requests", 100) as command:
        wait_for(Path("pids").exists)
        command.send_signal(number)
        code = command.wait(30)
    wait_for(lambda: all(is_gone(int(pid)) for pid in Path("pids").read_text().split()))
    if number != signal.SIGKILL:
        record = json.loads(next(Path("records").glob("*.json")).read_text())
        assert (code, record["status"], len(record["samples"]["request_ms"]) > 4) == (128 + number, "incomplete", True)


def test_a_policy_that_exits_is_shown_with_its_last_output():
    load = "import argparse; p = argparse.ArgumentParser(); p.add_argument('config'); p.parse_args()"
    result = vlaprof("run", write_policy(load=load), *QUICK)
    assert result.code == 3 and "arguments are required: config" in result.err


@pytest.mark.slow
def test_run_says_that_it_does_not_use_a_layout():
    Path("p.yaml").write_text("layout: {prompt: $instruction}")
    assert "layout was not used" in vlaprof("run", write_policy(), *QUICK, "--protocol", "p.yaml").text
