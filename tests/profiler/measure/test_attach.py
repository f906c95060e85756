"""`vlaprof attach` against stand-ins whose model takes 20 ms."""

import os
import re
import signal
import socket
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.fakes.foreign import free_port, is_listening, launchable, running
from tests.support import check, hosted, is_gone, started, vlaprof, wait_for, write_policy, write_weights

FEW = ("--requests", 12, "--warmup", 2)


def attach(address, api, *arguments, **options):
    return vlaprof("attach", address, "--api", api, *FEW, *arguments, "--json", **options)


@pytest.mark.parametrize(
    ("kind", "api", "arguments", "shape", "reset"),
    [
        ("openpi", "openpi", (), [50, 14], "never"),
        ("openpi", "openpi", ("--protocol", "robotwin"), [50, 14], "never"),
        ("openpi-droid", "openpi", ("--protocol", "openpi-droid"), [50, 14], "never"),
        ("openpi-libero", "openpi", ("--protocol", "openpi-libero"), [50, 14], "never"),
        ("lingbot", "lingbot", (), [50, 14], "every_episode"),
        ("lingbot-buffered", "lingbot", ("--protocol", "lingbot-vla-2"), [1, 14], "every_request"),
        ("lingbot-agilex", "lingbot", (), [50, 14], "every_episode"),
        ("roboarena", "openpi", (), [10, 8], "every_episode"),
        ("vllm", "vllm-omni", (), [50, 32], "every_episode"),
        ("sglang", "sglang", (), [50, 8], "never"),
        ("xpolicylab", "xpolicylab", (), [20, 7], "every_episode"),
        ("xpolicylab", "xpolicylab", ("--protocol", "robotwin"), [20, 7], "every_episode"),
        ("abot", "starvla", ("--protocol", "abot-m0"), [50, 14], "never"),
        ("starvla", "starvla", ("--option", "unnorm_key=robotwin"), [50, 14], "never"),
        ("openwam", "openwam", ("--protocol", "openwam"), [1, 14], "every_request"),
        ("gr00t-n1.5", "gr00t", (), [16, 7], "never"),
        ("gr00t-n1.6", "gr00t", (), [16, 7], "never"),
        ("gr00t-n1.7", "gr00t", (), [16, 7], "never"),
        ("gr00t-sim", "gr00t", ("--option", "flat=true"), [16, 7], "never"),
        ("openvla", "openvla", ("--option", "unnorm_key=bridge_orig"), [1, 7], "never"),
        ("oft", "openvla", ("--protocol", "oft-libero"), [8, 7], "never"),
        ("kserve", "triton", ("--option", "model=arm"), [8, 7], "never"),
    ],
)
@pytest.mark.slow
def test_every_request_runs_the_model(kind, api, arguments, shape, reset):
    with running(kind) as (address, _):
        result = attach(address, api, *arguments)
    record = result.json
    assert result.code == 0, result.err
    assert min(record["samples"]["request_ms"]) >= 20
    assert (record["workload"]["reply_shape"], record["workload"]["reset"]) == (shape, reset)
    missing = record["summary"]["missing"]
    assert "--pid" in missing["peak_memory_gib"] and "--checkpoint" in missing["weights_gb"]
    assert record["device"]["kind"] == "unknown"


@pytest.mark.parametrize("how", ["launch", "pid"])
@pytest.mark.slow
def test_a_process_and_a_checkpoint_give_a_full_d(how):
    write_weights("model.safetensors")
    arguments = ("--device", "cpu", "--checkpoint", ".", "--requests", 200, "--steps", 10, "--precision", "bf16")
    if how == "launch":
        address, command = launchable("openpi")
        record = attach(address, "openpi", *arguments, "--launch", f"SERVER_MIB=400 sh -c '{command}; true'").json
        assert not is_listening(address)
    else:
        with running("openpi", SERVER_MIB="400") as (address, pid):
            record = attach(f"ws://{address}", "openpi", *arguments, "--pid", pid).json
            assert not is_gone(pid)
    summary = record["summary"]
    assert 400 < summary["peak_memory_gib"] * 1024 < 500 and summary["d_score"] > 0
    assert (summary["memory_basis"], check(record, "memory_basis")["status"]) == ("held", "warn")
    assert (summary["load_peak_gib"] is None) == (how == "pid")
    assert set(record["samples"]["stage_ms"]["server"]) == {7} and summary["latency_p95_ms"] >= 20
    assert {record["workload"]["sources"][key] for key in ("precision", "integration_steps")} == {"declared"}
    assert vlaprof("verify", next(Path("records").glob("*.json"))).code == 0


@pytest.mark.slow
def test_vlaprof_host_is_reached_as_triton_with_its_stages_and_its_reset():
    queue = "if not self.queue: time.sleep(0.03); self.queue = [np.zeros(7)] * 20\nreturn self.queue.pop()"
    with hosted(write_policy("def reset(self): self.queue = []", queue, "self.queue = []")) as url:
        record = attach(f"{url}/v2/models/policy/infer", "triton").json
    assert min(record["samples"]["stage_ms"]["model"]) >= 30
    assert (list(record["protocol"]["cameras"]), record["protocol"]["state_dim"]) == (
        ["head", "left_wrist", "right_wrist"],
        14,
    )


@pytest.mark.slow
def test_the_users_layout_sets_the_keys():
    Path("p.yaml").write_text(
        "cameras: {top: {height: 96, width: 128}}\n"
        "layout:\n  images: {cam_high: $image top chw}\n  state: $state 0:14\n  prompt: fold the towel\n"
    )
    with running("openpi") as (address, _):
        result = attach(address, "openpi", "--protocol", "p.yaml")
    assert (result.code, result.json["protocol"]["layout"]["prompt"]) == (0, "fold the towel")


@pytest.mark.parametrize(
    ("kind", "api", "fault", "cause"),
    [
        ("openpi", "openpi", "raises", "RuntimeError: CUDA error: device-side assert"),
        ("abot", "starvla", "raises", "device-side assert"),
        ("openwam", "openwam", "raises", "device-side assert"),
        ("openwam", "openwam", "shared", "other clients"),
        ("gr00t-n1.6", "gr00t", "raises", "device-side assert"),
        ("openvla", "openvla", "", 'answered "error"'),
        ("starvla", "starvla", "", "unnorm_key"),
        ("kserve", "triton", "", "--option model=NAME"),
        ("openpi", "openpi", "dies", "dropped the connection"),
        ("gr00t-n1.6", "gr00t", "dies", "dropped the connection"),
        ("openpi", "openpi", "hangs", "raise --timeout"),
        ("gr00t-n1.6", "gr00t", "hangs", "raise --timeout"),
        ("openpi", "openpi", "oversized", "larger than 64 MiB"),
        ("gr00t-n1.6", "gr00t", "oversized", "larger than 64 MiB"),
    ],
)
@pytest.mark.slow
def test_a_failure_ends_the_run_with_its_cause(kind, api, fault, cause):
    with running(kind, fault) as (address, _):
        result = attach(address, api, "--timeout", 5 if fault == "hangs" else 60)
    assert (result.code, result.json["status"], result.json["summary"]["latency_p95_ms"]) == (3, "incomplete", None)
    assert cause in result.err


@pytest.mark.parametrize(
    ("kind", "api"),
    [
        ("openpi", "openwam"),
        ("openpi", "vla-eval"),
        ("openpi", "gr00t"),
        ("openpi", "triton"),
        ("openpi", "openvla"),
        ("abot", "openpi"),
        ("openwam", "openpi"),
        ("openvla", "openpi"),
        ("openvla", "triton"),
        ("gr00t-n1.6", "openvla"),
        ("gr00t-n1.6", "openpi"),
    ],
)
def test_the_wrong_api_is_named(kind, api):
    with running(kind) as (address, pid):
        result = attach(address, api, "--startup-timeout", 2)
        assert not is_gone(pid)
    assert result.code == 3 and "--api" in result.err


def test_a_queue_behind_a_repeated_server_timing_withholds_l95():
    with running("popping") as (address, _):
        result = attach(address, "openpi", "--protocol", "openvla-libero")
    assert result.code == 1 and "ran no model" in result.json["summary"]["missing"]["latency_p95_ms"]


@pytest.mark.slow
def test_an_extra_frame_is_not_taken_for_the_next_reply():
    with running("openpi", "repeats") as (address, _):
        result = attach(address, "openpi", "--rate", 10)
    assert result.code == 3 and "answers no request" in result.err


def test_a_forwarders_pid_is_refused():
    with running("openpi") as (server, _), running("relay", server.rpartition(":")[2]) as (address, pid):
        result = attach(address, "openpi", "--pid", pid)
    assert result.code == 2 and "passes the requests on" in result.err


@pytest.mark.slow
def test_a_launched_script_that_wraps_a_tunnel_is_refused(tmp_path):
    (tmp_path / "ssh").symlink_to(sys.executable)
    with running("openpi") as (server, _):
        address, tunnel = launchable("relay", server.rpartition(":")[2], python=tmp_path / "ssh")
        launch = f"PYTHONPATH={sysconfig.get_path('purelib')} sh -c '{tunnel}; true'"
        result = attach(address, "openpi", "--device", "cpu", "--launch", launch)
    assert result.code == 2 and "passes the requests on" in result.err


@pytest.mark.slow
def test_a_long_first_compile_is_waited_for():
    with running("openpi", "compiles") as (address, _):
        record = attach(address, "openpi", "--timeout", 5).json
    assert record["status"] == "complete" and record["samples"]["launches"][0]["first_request_ms"] >= 6000


@pytest.mark.parametrize("api", ["openpi", "gr00t", "openvla"])
def test_a_closed_port_and_a_silent_one(api):
    assert "Nothing listens" in attach(f"127.0.0.1:{free_port()}", api).err
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert attach(f"127.0.0.1:{silent.getsockname()[1]}", api, "--startup-timeout", 1).code == 3


@pytest.mark.parametrize(("kind", "api"), [("openpi", "openpi"), ("gr00t-n1.6", "gr00t")])
def test_a_token_opens_the_server_and_reaches_neither_record_nor_log(kind, api):
    address, command = launchable(kind, "raises")
    arguments = (address, api, "--device", "cpu", "--launch", f"SERVER_TOKEN=zq7x {command}")
    assert re.search("401|Unauthorized", attach(*arguments, "--out", "refused").err)
    result = attach(*arguments, env={**os.environ, "VLAPROF_TOKEN": "zq7x"})
    assert "device-side assert" in result.json["fault"]
    assert all("zq7x" not in text for text in (result.text, *map(Path.read_text, Path("records").iterdir())))


def test_a_login_in_the_url_is_not_recorded():
    with running("openpi") as (address, _):
        result = attach(f"ws://me:hunter2@{address}/?key=hunter3", "openpi")
    assert result.code == 0 and "hunter" not in result.text


@pytest.mark.slow
def test_a_state_of_unknown_width_names_the_option():
    with running("gr00t-n1.7", "tail") as (address, _):
        assert "--option state.tail=N" in attach(address, "gr00t").err
        assert attach(address, "gr00t", "--option", "state.tail=1").json["protocol"]["state_dim"] == 10


def test_bad_usage_is_refused():
    Path("reload.yaml").write_text("cameras: {}\nlayout: {reset: $json true, path_to_pi_model: x}")
    with running("lingbot") as (address, pid):
        for arguments, cause in [
            (("--pid", 2**30), "There is no process"),
            (("--pid", pid, "--launch", "x"), "one of --launch and --pid"),
            (("--launch", "sleep 9", "--device", "cpu"), "already listens"),
            (("--launch", "cd x && y"), "without a shell"),
            (("--launches", 2), "needs --launch"),
            (("--option", "robot=x"), "did you mean 'robo_name'"),
            (("--protocol", "reload.yaml"), "would reload the server"),
        ]:
            result = attach(address, "lingbot", *arguments)
            assert result.code == 2 and cause in result.err
        with running("openpi") as (_, other):
            assert "listens on port" in attach(address, "lingbot", "--pid", other).err
    assert "Check --api" in attach("http://127.0.0.1:1", "gr00t").err
    assert not list(Path().glob("records/*"))


@pytest.mark.parametrize(
    ("command", "code", "cause"), [("no-such-server", 2, "cannot run"), ("false", 3, "exited with code 1")]
)
def test_a_command_that_does_not_serve(command, code, cause):
    result = attach(f"127.0.0.1:{free_port()}", "openpi", "--device", "cpu", "--launch", command)
    assert result.code == code and cause in result.err


@pytest.mark.slow
def test_a_launched_server_does_not_outlive_a_killed_command():
    address, command = launchable("openpi", "hangs")
    with started("attach", address, "--api", "openpi", "--device", "cpu", "--launch", command) as process:
        wait_for(lambda: is_listening(address))
        process.send_signal(signal.SIGKILL)
    assert wait_for(lambda: not is_listening(address))
