"""The search, on simulated devices whose best settings are known."""

from types import SimpleNamespace

import pytest

from vlaprof.profiler.drivers.optimize.candidates import Situation, candidates
from vlaprof.profiler.drivers.optimize.findings import Findings, Loss, Outcome, name_of


def search(gain_of, device="cpu", precision="fp32", missing=(), error_of=lambda _: 0, steps=(), threads=2, cores=2):
    """The names of the trials in their order, and the leader's. The limit for the error is 1."""
    findings = Findings()
    for candidate in candidates(Situation(device, precision, steps, threads, cores), findings):
        assert len(findings.outcomes) < 40
        unusable = next((name for name in missing if name in candidate.speedups), None)
        if unusable:
            findings.add(Outcome(candidate, 1, loss=Loss("failed", ""), unusable=unusable))
            continue
        gain, error = gain_of(candidate), error_of(candidate)
        if not findings.could_lead(candidate, gain):
            findings.add(Outcome(candidate, 1, gain))
            continue
        loss = Loss("actions_differ", "") if error > 1 else None
        findings.add(Outcome(candidate, 1, gain, loss=loss, actions=SimpleNamespace(rmse=error)))
    leader = findings.leader()
    return [name_of(each.settings()) for each in findings.outcomes], leader and name_of(leader.candidate.settings())


def gains(table):
    """A candidate gains the most of any row whose speed-ups it has."""
    return lambda candidate: max(
        [1, *(gain for names, gain in table.items() if set(names.split()) <= candidate.speedups)]
    )


CONVOLUTIONS = gains(
    {"malloc channels_last bf16": 2.2, "bf16 compile": 2.5, "onnxruntime": 1.8, "openvino": 1.9, "bf16 openvino": 3.6}
)


def test_a_combination_is_found_early_and_loses_its_needless_parts():
    tried, leader = search(CONVOLUTIONS)
    assert leader == "bf16 + openvino" and tried[1] == "malloc + bf16 + openvino"


def test_a_precision_that_gains_nothing_by_itself_is_still_given_to_the_runtimes():
    assert search(gains({"bf16 compile": 2}))[1] == "bf16 + compile"
    assert search(gains({"int8 compile": 2}))[1] == "int8 + compile"


@pytest.mark.parametrize("missing", ["openvino", "channels_last", "malloc", "bf16"])
def test_what_cannot_be_used_is_tried_once_and_its_combination_goes_on_without_it(missing):
    tried, leader = search(CONVOLUTIONS, missing=[missing])
    assert sum(missing in name for name in tried) == 1
    assert leader == {"openvino": "bf16 + compile", "bf16": "openvino"}.get(missing, "bf16 + openvino")


def test_a_precision_that_is_emulated_or_moves_the_actions_is_given_up():
    emulated = search(lambda each: 0.2 if "bf16" in each.speedups else CONVOLUTIONS(each))
    inexact = search(CONVOLUTIONS, error_of=lambda each: 2 * ("bf16" in each.speedups))
    for (tried, leader), trials in ((emulated, 2), (inexact, 1)):
        assert sum("bf16" in name for name in tried) == trials and leader == "openvino"


def test_a_precision_that_is_slow_only_in_torch_still_wins_in_openvino():
    def gain_of(each):
        return 0.5 if "bf16" in each.speedups and "openvino" not in each.speedups else CONVOLUTIONS(each)

    assert search(gain_of)[1] == "bf16 + openvino"


def test_16_bit_weights_on_a_cpu_are_first_tried_in_fp32():
    tried, leader = search(gains({"fp32": 6, "fp32 compile": 7}), precision="bf16", missing=["bf16"])
    assert "fp32" in tried[0] and leader == "fp32 + compile"


def test_a_gpu_begins_with_graphs_and_gets_nothing_that_is_for_a_cpu():
    table = gains({"cuda_graphs": 3, "tf32 cuda_graphs": 4, "bf16 cuda_graphs": 5, "tf32 compile cuda_graphs": 6})
    tried, leader = search(table, "cuda", error_of=lambda each: 2 * bool(each.speedups & {"bf16", "fp16"}))
    assert tried[0] == "cuda_graphs" and leader == "tf32 + compile + cuda_graphs"
    assert not [name for name in tried if "openvino" in name or "onnxruntime" in name or "thread" in name]


def test_the_threads_are_halved_for_as_long_as_that_gains():
    by_threads = {None: 1, 32: 1.5, 16: 2, 8: 1.7}
    tried, leader = search(lambda each: by_threads[each.threads], threads=64, cores=64)
    assert leader == "16 threads" and "8 threads" in tried


def test_fewer_steps_give_way_to_a_greater_gain_that_needs_the_room_for_error():
    def gain_of(each):
        return CONVOLUTIONS(each) * (1.2 if each.steps else 1) if "bf16" in each.speedups else 1.2 if each.steps else 1

    def error_of(each):
        return 0.7 * bool(each.steps) + 0.7 * ("bf16" in each.speedups)

    leader = search(gain_of, error_of=error_of, steps=[4])[1]
    assert "bf16" in leader and "steps" not in leader


def test_within_noise_nothing_wins_and_the_nearer_actions_lead():
    assert search(lambda each: 1.02)[1] is None
    errors = {"onnxruntime": 0.5, "openvino": 0.1, "compile": 0.3}
    table = gains({"onnxruntime": 2.04, "openvino": 2, "compile": 2.02})
    leader = search(
        table, missing=["bf16", "malloc"], error_of=lambda each: max(errors.get(name, 0) for name in each.speedups)
    )[1]
    assert leader == "openvino"
