"""The count of FLOPs, and which of the device's rates each operator is held against."""

import pytest
import torch

from vlaprof.servers.breakdown import rates
from vlaprof.servers.breakdown.work import WorkCounter


@pytest.fixture
def counter(monkeypatch):
    """On a device whose convolutions are eight times as fast as its products, as TF32 makes them."""
    monkeypatch.setattr(rates, "product_flops_per_s", lambda device, dtype: 1e3)
    monkeypatch.setattr(rates, "fp32_convolution_flops_per_s", lambda device: 8e3)
    monkeypatch.setattr(rates, "bytes_per_s", lambda device: 1e9)
    monkeypatch.setattr(rates, "launch_s", lambda device: 1e-6)
    return WorkCounter("cpu")


def test_a_convolution_is_held_against_its_own_rate(counter):
    with counter:
        torch.conv2d(torch.ones(1, 10, 10, 10), torch.ones(4, 10, 1, 1))
        torch.mm(torch.ones(5, 10), torch.ones(10, 10), out=torch.empty(5, 10))
    assert (counter.reading().flops, counter.reading().compute_s) == (8000 + 1000, 2)


@pytest.mark.parametrize(("queries", "keys"), [(6, 6), (3, 6), (6, 3)])
def test_causal_attention_counts_only_the_pairs_that_it_needs(counter, queries, keys):
    key = torch.ones(1, 2, keys, 8)
    with counter:
        torch.nn.functional.scaled_dot_product_attention(torch.ones(1, 2, queries, 8), key, key, is_causal=True)
    assert counter.reading().flops == 2 * torch.ones(queries, keys).tril().sum() * 4 * 8


def test_an_operator_that_hides_others_costs_only_itself(counter):
    matrix = torch.ones(4, 4)
    with counter:
        chosen = torch.ops.higher_order.cond(torch.tensor(data=True), torch.neg, torch.abs, (matrix,))
        chosen @ matrix
    assert (counter.reading().flops, counter.uncounted) == (128, {"cond"})
