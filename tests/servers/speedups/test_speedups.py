"""Speed-ups on policies as people write them. The truth is the same policy without any."""

import os
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from tests.support import QUICK, vlaprof, write_policy
from vlaprof.common.errors import SpeedupError
from vlaprof.protocols.speedups import SPEEDUPS, Tuning, compiled_models_folder, in_order
from vlaprof.servers.speedups.applying import apply_speedups, function_for
from vlaprof.servers.speedups.hidden_inputs import HiddenInputs
from vlaprof.servers.speedups.subject import Loaded

torch = pytest.importorskip("torch")
nn = torch.nn


def block():
    return nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 128))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = block()
        self.head = block()

    def forward(self, tokens, prompt):
        return self.head(self.encoder(tokens))


class Policy:
    def __init__(self, kind):
        torch.manual_seed(0)
        self.model = kind().eval()

    def infer(self, seed, prompt="a", length=64):
        tokens = torch.randn(length, 128, generator=torch.Generator().manual_seed(seed)) + seed % 3 - 1
        torch.manual_seed(seed)
        return self.model(tokens, prompt).numpy()

    def reset(self):
        getattr(self.model, "reset", lambda: None)()


@pytest.fixture(autouse=True)
def in_a_cache_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    had_the_fast_path = torch.backends.mha.get_fastpath_enabled()
    with torch.no_grad():
        yield
    torch.backends.mha.set_fastpath_enabled(had_the_fast_path)


def tune(policy, *speedups):
    loaded = Loaded(policy, "cpu", lambda: policy.infer(0), policy.reset)
    return apply_speedups(loaded, Tuning(speedups=tuple(in_order(speedups))))


def largest_error(kind, fast, requests):
    plain = Policy(kind)
    return max(np.abs(fast.infer(*request) - plain.infer(*request)).max() for request in requests)


class Branches(Model):
    def forward(self, tokens, prompt):
        hidden = self.encoder(tokens)
        return self.head(hidden if tokens.mean() > 0 else -hidden)


class DrawsNoise(Model):
    def forward(self, tokens, prompt):
        return self.head(self.encoder(tokens) + 0.01 * torch.randn(128))


class Remembers(Model):
    def reset(self):
        self.last = 0

    def forward(self, tokens, prompt):
        self.last = self.encoder(tokens) + 0.5 * getattr(self, "last", 0)
        return self.head(self.last)


class CountsInABuffer(Model):
    def __init__(self):
        super().__init__()
        self.register_buffer("step", torch.zeros(()))

    def reset(self):
        self.step.zero_()

    def forward(self, tokens, prompt):
        self.step += 1
        return self.head(self.encoder(tokens) + self.step / 100)


class DrawsItsOwnNoise(Model):
    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.random = np.random.default_rng(0)

    def forward(self, tokens, prompt):
        return self.head(self.encoder(tokens) + 0.01 * torch.tensor(self.random.random(128, np.float32)))


class Samples(Model):
    def forward(self, tokens, prompt):
        hidden = self.encoder(tokens)
        for _ in range(5):
            hidden = hidden + self.head(hidden) / 5
        return hidden


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Branches, DrawsNoise, DrawsItsOwnNoise, Remembers, CountsInABuffer, Samples])
def test_what_an_export_would_freeze_is_left_in_torch_and_its_parts_are_converted(kind):
    fast = Policy(kind)
    effect = tune(fast, "onnxruntime")["onnxruntime"]
    assert effect.parts == ["model.encoder", "model.head"]
    assert largest_error(kind, fast, [(1,), (2,), (3,)]) < 1e-5
    assert effect.count_plain_calls() == 0


SHARED = {"goal": 0.0}


class Conditioned(Model):
    def __init__(self):
        super().__init__()
        self.number = 0
        self.array = np.zeros(128, np.float32)
        self.tensor = torch.zeros(128)
        with torch.inference_mode():
            self.inference_tensor = torch.zeros(128)

    @torch.no_grad()
    def forward(self, tokens, prompt):
        goal = self.number + torch.tensor(self.array) + self.tensor + self.inference_tensor + SHARED["goal"]
        return self.head(self.encoder(tokens) + goal)


class SetsItsGoal(Policy):
    def __init__(self):
        super().__init__(Conditioned)
        self.gain = 1
        self.model.encoder.register_forward_hook(lambda module, inputs, output: output * self.gain)


WAYS_TO_SET_A_GOAL = {
    "a number": lambda policy: setattr(policy.model, "number", 1),
    "another tensor": lambda policy: setattr(policy.model, "tensor", torch.ones(128)),
    "a write to a tensor": lambda policy: policy.model.tensor.add_(1),
    "a write in inference mode": torch.inference_mode()(lambda policy: policy.model.inference_tensor.add_(1)),
    "a write to an array": lambda policy: policy.model.array.fill(1),
    "a global": lambda policy: SHARED.update(goal=1.0),
    "what a hook reads": lambda policy: setattr(policy, "gain", 2),
    "other weights": lambda policy: setattr(policy.model.head[2].bias, "data", torch.ones(128)),
    "another layer": lambda policy: policy.model.head.__setitem__(1, nn.Tanh()),
}


@pytest.mark.slow
@pytest.mark.parametrize("set_the_goal", WAYS_TO_SET_A_GOAL.values(), ids=WAYS_TO_SET_A_GOAL)
def test_what_first_changes_after_the_export_is_followed(set_the_goal, monkeypatch):
    monkeypatch.setitem(SHARED, "goal", 0.0)
    fast, plain = SetsItsGoal(), SetsItsGoal()
    effect = tune(fast, "onnxruntime")["onnxruntime"]
    before = fast.infer(1)
    set_the_goal(fast)
    set_the_goal(plain)
    assert np.abs(fast.infer(1) - plain.infer(1)).max() < 1e-5 < np.abs(before - plain.infer(1)).max()
    assert (effect.parts, effect.count_plain_calls()) == (["model"], 0)


def test_equal_copies_of_a_shared_list_are_no_change():
    model = Model()
    model.encoder.names = model.head.names = ["a", "b"]
    hidden = HiddenInputs(model)
    before = hidden.key()
    model.head.names = ["a", "b"]
    assert hidden.key() == before
    model.head.names[1] = "c"
    assert hidden.key() != before


@pytest.mark.slow
def test_a_new_instruction_needs_no_new_export():
    fast = Policy(Model)
    loaded = Loaded(fast, "cpu", lambda: fast.infer(0, "Task: wave"), fast.reset, instruction="wave")
    assert apply_speedups(loaded, Tuning(speedups=("onnxruntime",)))["onnxruntime"].parts == [
        "model.encoder",
        "model.head",
    ]


@pytest.mark.slow
def test_other_shapes_are_converted_too_and_past_the_limit_they_are_counted(monkeypatch):
    monkeypatch.setattr("vlaprof.servers.speedups.runtimes._MOST_SHAPES", 2)
    fast = Policy(Model)
    effect = tune(fast, "openvino")["openvino"]
    assert largest_error(Model, fast, [(1, "a", 64), (1, "a", 8)]) < 1e-5 and effect.count_plain_calls() == 0
    assert largest_error(Model, fast, [(1, "a", 9)]) == 0 and effect.count_plain_calls() == 1
    assert sys.modules["openvino_telemetry"] is None


class Clamps(Model):
    def forward(self, tokens, prompt):
        return super().forward(tokens, prompt).clamp(max=10)


@pytest.mark.slow
def test_an_export_is_used_again_only_for_the_same_weights_and_code():
    def exports():
        return {(file, file.stat().st_mtime_ns) for file in compiled_models_folder().glob("*/model.onnx")}

    tune(Policy(Model), "onnxruntime")
    first = exports()
    tune(Policy(Model), "openvino")
    assert len(first) == 1 and exports() == first

    tune(Policy(Clamps), "onnxruntime")
    assert len(exports()) == 2

    retrained = Policy(Model)
    retrained.model.head[2].bias += 0.001
    tune(retrained, "onnxruntime")
    assert len(exports()) == 3


class WithTorchsTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(1, 4, 3, padding=1)
        self.layer = nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)

    def forward(self, tokens, prompt):
        return self.layer(self.stem(tokens[None, None])[0])


@pytest.mark.parametrize(
    ("speedups", "least", "most"),
    [
        (["channels_last"], 0, 1e-5),
        (["bf16", "channels_last"], 1e-4, 0.1),
        pytest.param(["int8"], 1e-4, 0.1, marks=pytest.mark.slow),
        pytest.param(["onnxruntime"], 0, 1e-5, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_actions_move_by_rounding_alone_and_stay_fp32(speedups, least, most):
    fast = Policy(WithTorchsTransformer)
    assert [effect.parts for effect in tune(fast, *speedups).values()] == [["model"]] * len(speedups)
    assert least <= largest_error(WithTorchsTransformer, fast, [(1,), (2,)]) <= most
    assert fast.infer(1).dtype == np.float32


class InBf16(Model):
    def __init__(self):
        super().__init__()
        self.bfloat16()

    def forward(self, tokens, prompt):
        return super().forward(tokens.to(self.head[0].weight.dtype), prompt).float()


@pytest.mark.parametrize("speedup", ["fp32", pytest.param("onnxruntime", marks=pytest.mark.slow)])
def test_a_model_in_bf16_can_be_run_in_fp32(speedup):
    fast = Policy(InBf16)
    tune(fast, speedup)
    assert 0 < largest_error(InBf16, fast, [(1,)]) < 0.02


@pytest.mark.parametrize(
    ("kind", "speedup", "reason"),
    [
        (Model, "channels_last", "no 2D convolution"),
        (Model, "fp32", "no 16-bit weights"),
        (InBf16, "bf16", "no fp32 weights"),
    ],
)
def test_a_speedup_with_nothing_to_change_is_an_error(kind, speedup, reason):
    with pytest.raises(SpeedupError, match=reason) as caught:
        tune(Policy(kind), speedup)
    assert caught.value.speedup == speedup


def test_every_named_speedup_has_a_function():
    for name in SPEEDUPS:
        assert callable(function_for(name))


def test_the_reads_and_masks_that_a_graph_assumes_are_checked():
    """The CPU stands in for the GPU."""
    from vlaprof.servers.speedups.host_traffic import HostTraffic

    def part(values, mask):
        result = values[mask] * torch.tensor(2.0)
        result[[0]] = 1
        return result if values.sum() > 0 else -result

    values, mask = torch.arange(4.0), torch.tensor([True, False, True, True])
    traffic = HostTraffic("cpu")
    with traffic.learning():
        part(values, mask)
    for arguments, holds in [((values + 1, mask), True), ((-values, mask), False), ((values, mask.roll(1)), False)]:
        with traffic.repeating():
            result = part(*arguments)
        assert bool(traffic.assumptions_hold()) is holds
        assert torch.equal(result, part(*arguments)) is holds


TORCH_POLICY = textwrap.dedent("""
    import torch
    from safetensors.torch import load_file

    torch.set_num_threads(3)
    model = torch.nn.Sequential(torch.nn.Linear(224, 512), torch.nn.GELU(), torch.nn.Linear(512, 7))
    model.load_state_dict(load_file("weights.safetensors"))

    class Policy:
        def infer(self, observation):
            return model(torch.from_numpy(observation["images"]["head"][:8, :, 0]) / 255).numpy()

    def load(settings):
        return Policy()
""")


def write_torch_policy():
    from safetensors.torch import save_file

    save_file(nn.Sequential(nn.Linear(224, 512), nn.GELU(), nn.Linear(512, 7)).state_dict(), "weights.safetensors")
    Path("policy.py").write_text(TORCH_POLICY)
    return os.path.getsize("weights.safetensors") / 1e9  # noqa: PTH202


@pytest.mark.slow
@pytest.mark.parametrize("speedups", ["openvino", "malloc,bf16,compile", "int8"])
def test_a_record_has_the_speedups_and_the_same_w(speedups):
    weights_gb = write_torch_policy()
    launches = 2 if speedups == "openvino" else 1
    flags = ["--speedups", speedups, "--threads", 1, "--launches", launches, "--breakdown", "--json"]
    record = vlaprof("run", "policy.py", *QUICK, *flags).json
    assert record["summary"]["weights_gb"] == weights_gb
    assert [each["name"] for each in record["server"]["speedups"]] == speedups.split(",")
    assert record["server"]["speedups"][-1]["parts"] == ["model"]
    assert record["runtime_settings"]["torch_threads"] == record["workload"]["threads"] == 1
    assert record["breakdown"]["parts"]


@pytest.mark.slow
def test_a_compiler_that_is_turned_off_is_noticed():
    write_torch_policy()
    result = vlaprof("run", "policy.py", *QUICK, "--speedups", "compile", env={"TORCHDYNAMO_DISABLE": "1"})
    assert result.code == 3 and "compile cannot be used: torch.compile found nothing" in result.text


@pytest.mark.parametrize(
    ("speedups", "code", "words"),
    [
        ("bf16", 3, "bf16 cannot be used: the policy does not use torch"),
        ("cuda_graphs", 3, "it is for a GPU"),
        ("openvino,compile", 2, "compile and openvino cannot be combined"),
        ("open-vino", 2, "did you mean 'openvino'"),
    ],
)
@pytest.mark.slow
def test_a_speedup_that_cannot_apply_is_never_a_quiet_plain_run(speedups, code, words):
    result = vlaprof("run", write_policy(), *QUICK, "--speedups", speedups)
    assert (result.code, words in result.text) == (code, True), result.text
