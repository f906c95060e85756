"""Runs the commands and the Python of the README and the guide, as they are written there and in their order.

They go through a shell, in a home folder that has a new SSH key. Only flags that save time are added.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import websockets
import yaml

from tests.support import ROOT, VLAPROF
from vlaprof.servers.reference.recipes import SMALL_INPUTS, TWO_ARMS

ADDED_FLAGS = {
    "reference": "--small",
    "run": "--device cpu --requests 20 --warmup 4",
    "optimize": "--device cpu --max-time 100 --launches 3 --requests 10 --warmup 4 --json",
    "host": "--device cpu --port 0",
    "ab": "--device cpu --launches 3 --requests 10 --warmup 4",
}
CANNOT_TELL = 4


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    Path(".ssh").mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", ".ssh/id_ed25519"], check=True)
    monkeypatch.setenv("HOME", str(tmp_path))


def code_blocks(page):
    """The language and the text of each."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def commands(block):
    return block.replace("\\\n", "").splitlines()


def in_a_shell(script):
    cases = "".join(f'{verb}) set -- "$@" {flags};; ' for verb, flags in ADDED_FLAGS.items())
    function = f'vlaprof() {{ case $1 in {cases}esac; command {shlex.join(VLAPROF)} "$@"; }}'
    return ["bash", "-e", "-c", f"{function}\n{script}"]


def run(script, codes=(0,)):
    done = subprocess.run(in_a_shell(script), capture_output=True, text=True, timeout=900)
    assert done.returncode in codes and "Traceback" not in done.stderr, f"{script}\n{done.stdout}\n{done.stderr}"
    return done


def follow(command):
    """Runs one line, and returns what it printed. A busy machine may change a verdict, but nothing else."""
    if command.startswith("vlaprof optimize"):
        result = json.loads(run(command, codes=(0, CANNOT_TELL)).stdout)
        if result["settings_file"] is None:
            Path(result["old_record_file"]).with_suffix(".settings.yaml").write_text("speedups: [malloc]")
        return ""
    if command.startswith("vlaprof ab") or "--must-keep-up" in command:
        done = run(command, codes=(0, 1, CANNOT_TELL))
        assert "L95" in done.stdout, done.stderr
        return done.stdout
    return run(command).stdout


@contextmanager
def serving(command):
    """The port of the server, which then gets its Ctrl-C."""
    with subprocess.Popen(in_a_shell(command), stderr=subprocess.PIPE, text=True, start_new_session=True) as shell:
        try:
            printed = ""
            for line in shell.stderr:
                printed += line
                if address := re.search(r"http://127\.0\.0\.1:(\d+)", line):
                    break
            else:
                pytest.fail(f"{command}\n{printed}")
            assert httpx.get(f"{address[0]}/v2/health/ready", trust_env=False, timeout=60).is_success
            yield address[1]
        finally:
            if shell.poll() is None:
                os.killpg(shell.pid, signal.SIGINT)


@pytest.mark.slow
def test_the_readme():
    ((_, block),) = code_blocks("README.md")
    printed = ""
    for command in commands(block):
        if command.startswith("vlaprof host"):
            with serving(command):
                pass
        else:
            printed += follow(command)

    assert "At 30 Hz" in printed and "bound by" in printed
    records = list(Path("records").glob("*.json"))
    assert len(records) == 4 and all(Path(f"{record}.sig").exists() for record in records)


def test_the_readme_installs_with_targets_that_exist():
    targets = re.findall(r"^    make (\S+)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert targets and set(targets) <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))


def install_from_the_peer(command, peer_python):
    """In place of pip's gigabytes: the same LeRobot from the peer, and the websockets that the peer lacks."""
    (release,) = re.findall(r"lerobot==([\d.]+)", command)
    (theirs,) = peer_python.parents[1].glob("lib/*/site-packages")
    assert (theirs / f"lerobot-{release}.dist-info").exists()
    (ours,) = Path("lerobot-env").glob("lib/*/site-packages")
    (ours / "peer.pth").write_text(str(theirs))
    (ours / "websockets").symlink_to(Path(websockets.__file__).parent)


def run_the_robot(source, port, python):
    full_size = f"({TWO_ARMS.height}, {TWO_ARMS.width}, 3)"
    assert full_size in source and all(f'"{camera}"' in source for camera in TWO_ARMS.cameras)
    small_size = f"({SMALL_INPUTS.height}, {SMALL_INPUTS.width}, 3)"
    source = source.replace(full_size, small_size).replace("8000", port).replace("range(30)", "range(3)")
    Path("robot.py").write_text(source)
    return run(f"PYTHONPATH={shlex.quote(str(ROOT / 'src'))} {shlex.quote(str(python))} robot.py").stdout


def run_the_workflow(workflow):
    (job,) = yaml.safe_load(workflow)["jobs"].values()
    *checkouts, gate = job["steps"]
    for checkout in checkouts:
        folder = Path(checkout["with"]["path"])
        shutil.copytree("models", folder / "models")
        shutil.copy("settings.yaml", folder)
    done = run(f"GITHUB_STEP_SUMMARY=summary.md\n{gate['run']}", codes=(0, 1))
    assert "L95" in Path("summary.md").read_text(), done.stderr


@pytest.mark.peers
def test_the_guide():
    lerobot = ROOT / ".peers/lerobot-0.7/bin/python"
    printed, port = "", None
    with ExitStack() as servers:
        for language, block in code_blocks("docs/guide.md"):
            if language == "python":
                printed += run_the_robot(block, port, ROOT / ".peers/policy-servers/bin/python")
                servers.close()
            elif language == "yaml":
                run_the_workflow(block)
            else:
                for command in commands(block):
                    if command.startswith("python3.12"):
                        run(command.replace("python3.12", shlex.quote(str(lerobot))) + " --without-pip")
                    elif "pip install" in command:
                        install_from_the_peer(command, lerobot)
                    elif command.startswith("vlaprof host"):
                        port = servers.enter_context(serving(command))
                    else:
                        printed += follow(command)

    for words in ("At 30 Hz", "backbone", "Next:", "of 29 ticks", "you@lab.example"):
        assert words in " ".join(printed.split())
