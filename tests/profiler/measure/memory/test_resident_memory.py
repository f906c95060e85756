"""M on the CPU counts every page once, and in full. Each policy is held against itself without the memory."""

from pathlib import Path

import pytest

from tests.support import QUICK, vlaprof, write_policy

WORKERS = """
import mmap, multiprocessing, os
from multiprocessing.shared_memory import SharedMemory
import numpy as np

def work(pipe, kind, name, size):
    while pipe.recv():
        if kind == "block" and size:
            block = SharedMemory(name)
            np.frombuffer(block.buf, np.uint8)[::4096].sum()
            block.close()
        elif kind == "spike":
            np.ones(size, np.uint8).sum()
        pipe.send(1)

class Policy:
    def __init__(self, kind, size):
        context = multiprocessing.get_context("fork" if kind == "forked" else "spawn")
        name = None
        if kind == "block" and size:
            self.block = SharedMemory(create=True, size=size)
            np.frombuffer(self.block.buf, np.uint8)[:] = 1
            name = self.block.name
            print(name, file=open("block", "w"), end="", flush=True)
        self.weights = np.ones(size if kind == "forked" else 0, np.uint8)
        self.pipes = [context.Pipe() for _ in range(3)]
        for _, theirs in self.pipes:
            context.Process(target=work, args=(theirs, kind, name, size)).start()

    def infer(self, observation):
        for ours, _ in self.pipes:
            ours.send(1)
            ours.recv()
        return np.zeros((8, 7))

def load(settings):
    return Policy(settings.options["kind"], int(settings.options["mib"]) * 2**20)
"""
SIZE = "int(self.settings.options['mib']) * 2**20"


def summary(policy, mib=0, *options):
    return vlaprof("run", policy, *QUICK, "--requests", 6, "--option", f"mib={mib}", *options, "--json").json["summary"]


def added_mib(policy, *options, figure="peak_memory_gib"):
    return 1024 * (summary(policy, 256, *options)[figure] - summary(policy, 0, *options)[figure])


@pytest.mark.parametrize("kind", ["block", "spike", "forked"])
@pytest.mark.slow
def test_what_workers_share_or_take_in_turns_counts_once(kind):
    Path("workers.py").write_text(WORKERS)
    assert added_mib("workers.py", "--option", f"kind={kind}") == pytest.approx(256, abs=12)
    if kind == "block":
        assert not Path("/dev/shm", Path("block").read_text()).exists()


@pytest.mark.parametrize(
    "load",
    [
        "self.fd = os.memfd_create('block'); size and os.posix_fallocate(self.fd, 0, size)",
        "open('f', 'wb').write(b'1' * size + b'1'); self.maps = [np.memmap('f', mode='r') for _ in 'ab']\n"
        "[each[::4096].sum() for each in self.maps]",
    ],
    ids=["an unmapped memfd", "a file that is mapped twice"],
)
@pytest.mark.slow
def test_a_lone_process_counts_each_page_once(load):
    assert added_mib(write_policy(load=f"size = {SIZE}\n{load}")) == pytest.approx(256, abs=8)


@pytest.mark.parametrize(
    "load", ["", "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)"], ids=["zombies", "no trace"]
)
@pytest.mark.slow
def test_m_is_absent_when_children_are_never_waited_for(load):
    infer = """
        done, child_lives = os.pipe()
        if not os.fork():
            np.ones(200 * 2**20, np.uint8), time.sleep(0.05), os._exit(0)
        os.close(child_lives), os.read(done, 1), os.close(done)
        return np.zeros((8, 7))
    """
    assert "child processes" in summary(write_policy(load=load, infer=infer))["missing"]["peak_memory_gib"]


@pytest.mark.slow
def test_a_helper_that_runs_while_loading_counts_in_the_load_peak():
    helper = "import sys, time; held = b'x' * int(sys.argv[1]); time.sleep(2)"
    policy = write_policy(load=f"import subprocess; subprocess.run([sys.executable, '-c', {helper!r}, str({SIZE})])")
    assert added_mib(policy, figure="load_peak_gib") == pytest.approx(256, abs=25)


@pytest.mark.slow
def test_a_memory_budget_is_not_met_by_a_policy_that_needs_more_to_load():
    result = vlaprof("run", write_policy(load="np.ones(900 * 2**20, np.uint8)"), *QUICK, "--max-memory-gib", 0.3)
    assert result.code == 1 and "loading needs 0.9" in result.text


SHARED = """
import mmap

def block(mib):
    descriptor = os.memfd_create("block")
    os.posix_fallocate(descriptor, 0, mib * 2**20)
    return descriptor

def touched(descriptor, mib):
    mapping = mmap.mmap(descriptor, mib * 2**20)
    for start in range(0, len(mapping), mmap.PAGESIZE):
        mapping[start] = 1
    return mapping

def briefly(descriptor, mib):
    with touched(descriptor, mib):
        time.sleep(0.1)

self.briefly = briefly
"""


@pytest.mark.parametrize(
    ("load", "infer", "expected_mib"),
    [
        ("self.held, self.fd = touched(-1, 300), block(60)", "self.briefly(self.fd, 60)", 360),
        ("self.held, self.fd = touched(block(100), 100), block(60)", "self.briefly(self.fd, 60)", 160),
        ("self.held, self.fd = touched(-1, 100), block(60)", "self.briefly(self.fd, 60); np.ones(2**25, 'u8')", 416),
        ("self.fd = block(100)", "self.briefly(-1, 60)", 160),
    ],
    ids=["beside an anonymous mapping", "beside a mapped block", "before a spike", "never, unlike an anonymous one"],
)
@pytest.mark.slow
def test_a_block_that_is_mapped_for_a_moment_counts_once(load, infer, expected_mib):
    without_gib = summary(write_policy(load=SHARED))["peak_memory_gib"]
    with_gib = summary(write_policy(load=SHARED + load, infer=f"{infer}; return np.zeros((8, 7))"))["peak_memory_gib"]
    assert 1024 * (with_gib - without_gib) == pytest.approx(expected_mib, abs=8)
