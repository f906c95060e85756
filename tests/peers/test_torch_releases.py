"""The server and the breakdown under the oldest torch that a policy may bring, LeRobot's, and the newest."""

from pathlib import Path

import pytest

from tests.support import QUICK, vlaprof

pytestmark = pytest.mark.peers
each_torch = pytest.mark.parametrize(
    ("environment", "release"), [("torch-2.2", "2.2."), ("lerobot", "2.11."), ("lerobot-0.7", "2.15.")]
)

POLICY = """
import time, torch
from torch import nn

class Slow(nn.Module):
    '''The wait makes each a main part.'''
    def __init__(self, inner):
        super().__init__()
        self.inner = inner
    def forward(self, *inputs):
        time.sleep(0.005)
        return self.inner(*inputs)

def shared_keys(query, key):
    if torch.__version__ < "2.5":
        key = key.repeat_interleave(4, dim=1)
        return nn.functional.scaled_dot_product_attention(query, key, key)
    return nn.functional.scaled_dot_product_attention(query, key, key, enable_gqa=True)

class Policy:
    def __init__(self, mode):
        self.mode = getattr(torch, mode)
        self.vision = Slow(nn.Conv2d(3, 8, 3, padding=1))
        self.encoder = Slow(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)).eval()
        self.attention = Slow(shared_keys)
        self.sparse = Slow(torch.mm)
        self.head = Slow(nn.Linear(14, 7))
    def infer(self, observation):
        with self.mode():
            self.vision(torch.ones(1, 3, 16, 16))
            self.encoder(torch.ones(1, 10, 32))
            self.attention(torch.ones(1, 8, 10, 16), torch.ones(1, 2, 20, 16))
            self.sparse(torch.eye(4).to_sparse(), torch.ones(4, 4))
            return self.head(torch.tensor(observation["state"]).repeat(8, 1))

def load(settings):
    return Policy(settings.options["mode"])
"""
FLOPS = {
    "vision": 2 * 16 * 16 * 8 * 3 * 9,
    "encoder": 2 * 10 * (4 * 32 * 32 + 2 * 32 * 64) + 4 * 10 * 10 * 32,
    "attention": 4 * 8 * 10 * 20 * 16,
    "sparse": None,
    "head": 2 * 8 * 14 * 7,
}


@each_torch
@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_the_breakdown_counts_known_work(peer_python, environment, release, mode):
    Path("known.py").write_text(POLICY)
    flags = ("--python", peer_python(environment), "--option", f"mode={mode}", "--breakdown", "--json")
    result = vlaprof("run", "known.py", *QUICK, *flags)
    assert result.code == 0 and result.json["versions"]["torch"].startswith(release)
    found = result.json["breakdown"]
    assert {part["path"]: part["flops"] for part in found["parts"]} == FLOPS, found["notes"]
    assert "The FLOPs of aten.mm could not be counted" in " ".join(found["notes"])
    assert found["trace"] and 0 < sum(each["ms"] for each in found["operators"]) < found["request_ms"]
    assert "activations" in {share["kind"] for share in found["memory"]}


@each_torch
def test_the_demo_gets_every_figure(peer_python, environment, release):
    result = vlaprof("run", "demo", *QUICK, "--python", peer_python(environment), "--breakdown", "--json")
    summary, found = result.json["summary"], result.json["breakdown"]
    assert result.code == 0 and result.json["versions"]["torch"].startswith(release)
    assert summary["latency_p95_ms"] and summary["peak_memory_gib"]
    assert 0 < found["lower_bound_ms"] <= found["request_ms"], found["notes"]
