"""The speed-ups that need a real card. They run in this process, against the same policy without them."""

import copy

import pytest

from vlaprof.protocols.speedups import Tuning
from vlaprof.servers.speedups.applying import apply_speedups
from vlaprof.servers.speedups.subject import Loaded

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")
nn = torch.nn


class Sampler(nn.Module):
    """It does all that a plain capture cannot: uploads, reads, a mask, and noise."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(16, 256), nn.GELU(), nn.Linear(256, 16))
        self.head = nn.Sequential(nn.Linear(16, 256), nn.GELU(), nn.Linear(256, 16))

    def sample(self, tokens, mask):
        context = self.encoder(tokens)[mask].mean(0) * torch.tensor(2.0, device=tokens.device)
        actions = torch.randn(8, 16, device=tokens.device)
        actions[[0, 1]] = 0
        time = torch.tensor(1.0).to(tokens.device)
        while time > 0.05:
            actions = actions + self.head(actions + context) * time
            time -= 0.2
        return actions


class Branching(Sampler):
    def sample(self, tokens, mask):
        return self.head(self.encoder(tokens) * tokens.sum().item())


def tuned(kind, *speedups):
    torch.manual_seed(0)
    plain = kind().cuda().eval()
    holder = type("Policy", (), {})()
    holder.model = copy.deepcopy(plain)
    example = inputs(0)
    loaded = Loaded(holder, "cuda:0", lambda: holder.model.sample(*example), lambda: None)
    return plain, holder.model, apply_speedups(loaded, Tuning(speedups=speedups))


def inputs(seed, shown=3):
    tokens = torch.randn(5, 16, generator=torch.Generator().manual_seed(seed))
    return tokens.cuda(), torch.arange(5).cuda() < shown


def difference(plain, fast, *arguments):
    torch.manual_seed(7)
    expected = plain.sample(*arguments)
    torch.manual_seed(7)
    return float((fast.sample(*arguments) - expected).abs().max())


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def test_a_whole_sampler_becomes_one_graph_with_identical_actions():
    plain, fast, effects = tuned(Sampler, "cuda_graphs")
    assert effects["cuda_graphs"].parts == ["model.sample"]
    assert [difference(plain, fast, *inputs(seed)) for seed in (1, 2, 3)] == [0, 0, 0]
    assert effects["cuda_graphs"].count_plain_calls() == 0


def test_a_request_that_breaks_what_the_graph_assumed_is_still_right():
    plain, fast, effects = tuned(Sampler, "cuda_graphs")
    assert difference(plain, fast, *inputs(1, shown=4)) == 0
    assert effects["cuda_graphs"].count_plain_calls() == 1


def test_a_part_that_reads_its_inputs_is_recorded_piece_by_piece():
    plain, fast, effects = tuned(Branching, "cuda_graphs")
    assert effects["cuda_graphs"].parts == ["model.encoder", "model.head"]
    assert difference(plain, fast, *inputs(1)) == 0


@pytest.mark.parametrize("other", ["bf16", "fp16", "compile"])
def test_graphs_combine_with_the_other_speedups(other):
    plain, fast, effects = tuned(Sampler, other, "cuda_graphs")
    assert effects["cuda_graphs"].parts == ["model.sample"]
    assert difference(plain, fast, *inputs(1)) < 0.05
