import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.protocols.protocol_file import load_protocol
from vlaprof.servers.policies.demo import DemoPolicy
from vlaprof.servers.policies.demo_model import SIZES, DemoVla
from vlaprof.servers.policies.loading import Settings


def infer(preset="robotwin", precision=None, steps=None):
    settings = Settings(
        device="cpu",
        precision=precision,
        integration_steps=steps,
        prediction_horizon=None,
        execution_horizon=None,
        checkpoint=None,
        checkpoints=(),
        options={},
    )
    policy = DemoPolicy(settings)
    batch = policy.preprocess(FixedInputs(load_protocol(preset)).timed(0))
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        return policy.infer(batch), counter.get_total_flops()


def test_its_cost_follows_steps_and_cameras():
    one, two, three = (infer(steps=steps)[1] for steps in (1, 2, 3))
    assert three - two == two - one > 0
    assert infer("openvla-libero", steps=1)[1] < one / 2 and infer("openwam", steps=1)[1] > one


@pytest.mark.parametrize(
    ("precision", "dtype"), [("fp32", torch.float32), ("bf16", torch.bfloat16), ("fp16", torch.half)]
)
def test_it_computes_in_the_precision_asked_for(precision, dtype):
    actions, _ = infer(precision=precision, steps=1)
    assert (actions.dtype, actions.shape, actions.isfinite().all()) == (dtype, (50, 14), True)


def test_its_weights_are_seeded(tmp_path, monkeypatch):
    first, _ = infer()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert torch.equal(infer()[0], first)


@pytest.mark.parametrize(("size", "parameters"), [("100m", 1e8), ("1b", 1e9), ("3b", 3e9), ("7b", 7e9)])
def test_its_sizes_are_what_their_names_say(size, parameters):
    with torch.device("meta"):
        model = DemoVla(SIZES[size])
    assert sum(parameter.numel() for parameter in model.parameters()) == pytest.approx(parameters, rel=0.1)
