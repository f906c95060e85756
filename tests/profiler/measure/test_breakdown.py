"""`--breakdown`, against parts of known cost, and its GPU half on a constructed trace."""

import gzip
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.fakes.gpu_run import POLICY
from tests.records import make_record
from tests.support import QUICK, vlaprof, write_policy
from vlaprof.profiler import api
from vlaprof.profiler.measure.breakdown import at_the_timed_speed, completed
from vlaprof.profiler.record.store import read_folder
from vlaprof.profiler.report import breakdown_words
from vlaprof.protocols.breakdown import Breakdown, GpuActivity, Operator, Part
from vlaprof.servers.breakdown import trace

KNOWN = """
import os, time, torch
from torch import nn

class Wait(nn.Module):
    def __init__(self, ms, width=4):
        super().__init__()
        self.ms, self.linear = ms, nn.Linear(width, width, bias=False)
    def forward(self, x):
        time.sleep(self.ms / 1e3)
        return self.linear(x[:, :1].expand(-1, self.linear.in_features))

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.expert = nn.ModuleList(Wait(40) for _ in range(4)), Wait(40, 1024)
    def embed_prefix(self, x):
        for layer in self.layers:
            x = layer.forward(x)
        return x
    @torch.no_grad()
    def denoise_step(self, x):
        return self.expert.forward(x)

TOKENIZER = Wait(80)

class Policy:
    def __init__(self):
        self.parts = {"model": Model()}
        self.step = self.parts["model"].denoise_step
    def describe(self):
        return {"action_queue": False}
    def infer(self, observation):
        x = self.parts["model"].embed_prefix(TOKENIZER(torch.ones(8, 4)))
        for _ in range(10):
            x = self.step(x)
        with torch.profiler.record_function(f"smoothing in {os.path.expanduser('~')} hunter22"):
            torch.ones(2**23)
            time.sleep(0.08)
        return x[:, :7] + observation["state"][0]

def load(settings):
    return Policy()
"""


@pytest.mark.slow
def test_parts_of_known_cost_in_a_policy_that_hooks_would_miss():
    Path("known.py").write_text(KNOWN)
    record = api.measure("known.py", device="cpu", requests=5, warmup=0, breakdown=True, options={"token": "hunter22"})
    found = record.breakdown
    rows = {row.path.removeprefix("parts.model."): row for row in found.modules}
    known = {
        "layers": (1, 160),
        "layers.*": (4, 160),
        "expert": (10, 400),
        "denoise_step": (10, 400),
        "TOKENIZER": (1, 80),
    }
    for path, (calls, ms) in known.items():
        # The waits are long, so that what a busy host adds to each hardly moves its share.
        assert rows[path].calls == calls and 0.6 < rows[path].ms / ms / (found.request_ms / 720) < 1.4
    assert rows["expert"].parameter_bytes == 4 * 1024**2 and rows["smoothing in ~ [redacted]"].kind == "span"
    step = next(part for part in found.parts if part.path.endswith("denoise_step"))
    assert (step.flops, step.calls) == (10 * 2 * 8 * 1024**2, 10) and 0 < step.lower_bound_ms < step.ms
    assert sum(part.ms for part in found.parts) + found.between_parts_ms == pytest.approx(found.request_ms)
    memory = {share.kind: share.bytes for share in found.memory}
    assert sum(share.bytes for share in found.memory) == record.summary.peak_memory_gib * 2**30
    assert memory["activations"] == pytest.approx(2**25, rel=0.02) and "in 10 calls" in found.next_steps[0]
    path = record.save("records")
    events = gzip.decompress(path.with_name(found.trace).read_bytes()).decode()
    assert "parts.model.expert" in {event["name"] for event in json.loads(events)["traceEvents"]}
    assert not any(secret in events + path.read_text() for secret in ("hunter22", f"in {Path.home()}"))
    assert read_folder(Path("records"))[1] == {} and "10 × " in vlaprof("show", path).out
    assert vlaprof("report", path).code == 0 and "estimated lower bound" in Path("report.html").read_text()


@pytest.mark.slow
def test_a_compiled_model_is_timed_whole_and_not_compiled_again():
    load = """
        import torch
        def backend(graph, inputs):
            print("compiling", file=open("compiles", "a"))
            return graph.forward
        self.torch, self.head = torch, torch.nn.Linear(64, 7)
        self.body = torch.compile(torch.nn.Sequential(torch.nn.Linear(14, 64), torch.nn.GELU()), backend=backend)
    """
    infer = "return self.head(self.body(self.torch.from_numpy(observation['state']).repeat(8, 1)))"
    found = vlaprof("run", write_policy(load=load, infer=infer), *QUICK, "--breakdown", "--json").json["breakdown"]
    assert Path("compiles").read_text() == "compiling\n" and "Compiled code (body)" in found["notes"][0]
    assert [(row["path"], row["calls"]) for row in found["modules"]] == [("body", 1), ("head", 1)]


@pytest.mark.slow
def test_a_policy_without_torch_gets_its_methods_and_the_reason_for_the_rest():
    policy = write_policy("def plan(self): time.sleep(0.02)", "self.plan(); self.plan(); return np.zeros((8, 7))")
    found = vlaprof("run", policy, *QUICK, "--breakdown", "--json").json["breakdown"]
    assert [(part["path"], part["calls"]) for part in found["parts"]] == [("plan", 2)]
    assert found["trace"] is None and "need a policy that uses torch" in found["notes"][1]


def test_a_crash_in_the_pass_loses_no_figure():
    policy = write_policy(infer="if sys.getprofile(): os._exit(1)\nreturn np.zeros((8, 7))")
    result = vlaprof("run", policy, *QUICK, "--breakdown", "--json")
    summary = result.json["summary"]
    assert result.code == 0 and summary["latency_p95_ms"] and summary["peak_memory_gib"]
    assert "The breakdown failed" in result.json["breakdown"]["notes"][0]


@pytest.mark.slow
def test_on_a_gpu_the_context_is_what_m_has_beyond_the_allocator(install_driver):
    install_driver()
    record = vlaprof("run", POLICY, "--requests", 6, "--warmup", 2, "--breakdown", "--json").json
    memory = {share["kind"]: share["bytes"] / 2**30 for share in record["breakdown"]["memory"]}
    assert (memory["runtime"], memory["activations"], sum(memory.values())) == (0.5, 0.5, 3.0)


def test_a_gpus_trace_gives_its_idle_share_and_the_step_that_follows():
    def event(category, name, start_us, length_us):
        return {"ph": "X", "cat": category, "name": name, "ts": start_us, "dur": length_us, "tid": 1, "args": {"a": 1}}

    events = [event("kernel", "gemm", 20 * place, 5) for place in range(500)]
    events += [event("kernel", "on another stream", 2, 8), event("gpu_memcpy", "Memcpy DtoH", 10_000, 495)]
    events += [event("cuda_runtime", "cudaStreamSynchronize", 0, 1)]
    events += [event("cpu_op", "aten::linear", 0, 100), event("cpu_op", "aten::addmm", 10, 70)]
    gpu = trace.gpu_activity(events, unprofiled_ms=10)
    assert (gpu.kernels, gpu.busy_ms, gpu.waits, gpu.copies[0].calls, gpu.top_kernels[0].ms) == (501, 3, 1, 1, 2.5)
    assert [(each.name, each.ms) for each in trace.top_operators(events, thread=1)] == [
        ("aten::addmm", 0.07),
        ("aten::linear", 0.03),
    ]
    steps = completed(Breakdown(request_ms=10, gpu=gpu), None, on_gpu=True).next_steps
    assert steps == ["The GPU is idle for 70% of a request, over 501 launches: try CUDA graphs."]


def timed_at(*model_ms):
    return SimpleNamespace(stage_ms={"queue": [9] * len(model_ms), "model": list(model_ms)})


def test_every_time_is_of_the_median_timed_request_however_the_host_slowed_afterwards():
    parts = [Part(path="vision", calls=1, ms=24, lower_bound_ms=18), Part(path="head", calls=1, ms=3, lower_bound_ms=1)]
    seen = Breakdown(
        request_ms=30,
        unprofiled_ms=21,
        overhead_share=-0.02,
        parts=parts,
        between_parts_ms=3,
        lower_bound_ms=19,
        traced_ms=80,
        operators=[Operator(name="aten::addmm", calls=1, ms=54)],
    )
    found = at_the_timed_speed(seen, timed_at(10, 20, 90))
    assert [(part.ms, part.lower_bound_ms) for part in found.parts] == [(16, 16), (2, 1)]
    assert (found.request_ms, found.between_parts_ms, found.lower_bound_ms) == (20, 2, 17)
    assert list(breakdown_words.remarks(found)) == [
        "The parts add up to 20.0 ms, the server's median time for a timed request. "
        "They are scaled from later, watched requests of 30.0 ms.",
        "Top operators, by their time on the CPU: aten::addmm 13.5 ms.",
    ]


@pytest.mark.parametrize(("busy_ms", "expected"), [(5, (5, 0.75, 5)), (21, (20, 0, 20)), (60, None)])
def test_the_gpu_is_never_busy_for_longer_than_the_request(busy_ms, expected):
    kernels = [Operator(name="gemm", calls=1, ms=busy_ms)]
    gpu = GpuActivity(
        kernels=1, graph_launches=0, busy_ms=busy_ms, idle_share=0.5, top_kernels=kernels, copies=[], waits=1
    )
    found = at_the_timed_speed(Breakdown(unprofiled_ms=10, gpu=gpu), timed_at(20))
    if expected:
        assert (found.gpu.busy_ms, found.gpu.idle_share, found.gpu.top_kernels[0].ms) == expected
    else:
        assert found.gpu is None and "60.0 ms in the traced request" in found.notes[0]


def test_compare_names_the_part_that_moved():
    def record(head_ms):
        parts = [Part(path="vision", calls=1, ms=20), Part(path="head", calls=10, ms=head_ms)]
        return make_record([20 + head_ms] * 200, breakdown=Breakdown(request_ms=20 + head_ms, parts=parts))

    assert dict(api.compare(record(30), record(60)).part) == {"path": "head", "old_ms": 30, "new_ms": 60}


@pytest.mark.slow
def test_a_part_that_runs_now_and_then_is_named_and_does_not_tilt_the_others():
    body = "def act(self): time.sleep(0.02)\ndef plan(self): time.sleep(0.1)"
    policy = write_policy(body, "self.act()\nif self.calls % 4 == 0: self.plan()\nreturn np.zeros((8, 7))")
    found = vlaprof("run", policy, *QUICK, "--breakdown", "--json").json["breakdown"]
    assert [part["path"] for part in found["parts"]] == ["act"] and found["parts"][0]["ms"] > 15
    assert "Some also run plan" in found["notes"][-1]
