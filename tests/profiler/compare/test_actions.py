"""The difference between two samples of actions, against policies whose true difference is known."""

from collections import Counter

import numpy as np
import pytest

from vlaprof.profiler.compare.action_words import describe_against_limit
from vlaprof.profiler.compare.actions import difference_of_samples
from vlaprof.profiler.record.readings import ActionSample

SHAPE = (32, 16, 6)
MEANS = np.random.default_rng(0).normal(size=SHAPE)
NOISES = {
    "white": lambda random: random.normal(size=SHAPE),
    "one draw for a whole chunk": lambda random: random.normal(size=(32, 1, 6)),
    "two modes": lambda random: random.choice([-0.95, 0.95], size=(32, 1, 6)) + 0.3 * random.normal(size=SHAPE),
}


def sample(seed, means=MEANS, deviation=0.1, noise="white", repeats=True, count=32):
    random = np.random.default_rng(seed)
    seeded, reseeded = ((means + deviation * NOISES[noise](random))[:count].tolist() for _ in range(2))
    return ActionSample(seeded=seeded, reseeded=reseeded if deviation else reseeded[:3], repeats=repeats)


def findings(noise, **new):
    pairs = ((sample(seed, noise=noise), sample(seed + 1000, noise=noise, **new)) for seed in range(60))
    return Counter(difference_of_samples(*pair).against(0.02) for pair in pairs)


def test_the_worst_observation_and_dimension_and_the_spread():
    moved = MEANS.copy()
    moved[20, :, 4] += 0.6
    difference = difference_of_samples(sample(0, deviation=0), sample(0, moved, deviation=0))
    assert (difference.observations, difference.worst_observation, difference.worst_dimension) == (32, 20, 4)
    assert difference.worst_observation_rmse == pytest.approx(0.6 / 6**0.5)
    assert difference.worst_dimension_rmse == pytest.approx(0.6 / 32**0.5)
    assert (difference.against(0.04), difference.against(0.05)) == ("exceeds", "within")

    with_offsets = sample(0, 3 * MEANS + 100 * np.arange(6), deviation=0)
    assert difference_of_samples(with_offsets, with_offsets).spread == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize("count", [1, 3, 8, 31])
def test_too_few_observations_can_fail_a_limit_but_never_pass_it(count):
    for seed in (0, 1):
        same = difference_of_samples(sample(0), sample(seed, count=count))
        assert same.exceeds(0.02) is None and "--action-samples 32" in str(describe_against_limit(same, 0.02))
        assert difference_of_samples(sample(0), sample(seed, MEANS + 1, count=count)).exceeds(0.02)


def test_noise_that_both_share_excuses_nothing():
    difference = difference_of_samples(sample(0), sample(0, MEANS + 0.021))
    assert not difference.noise_differs and difference.against(0.02) == "exceeds"


@pytest.mark.parametrize("noise", NOISES)
def test_a_faithful_variant_with_other_noise_passes(noise):
    counts = findings(noise)
    assert counts["within_noise"] >= 57 and counts["exceeds"] <= 1


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(
    "new",
    [
        {"means": MEANS + 0.07},
        {"means": MEANS + np.array([0, 0, 0.15, 0, 0, 0])},
        {"means": 0.9 * MEANS},
        {"means": MEANS[::-1]},
        {"deviation": 0.2},
        {"deviation": 0.04},
        {"deviation": 3, "means": 0 * MEANS},
    ],
    ids=["shifted", "one joint shifted", "shrunk", "blind", "noisier", "quieter", "only noise"],
)
@pytest.mark.slow
def test_a_different_policy_does_not_pass_as_noise(noise, new):
    counts = findings(noise, **new)
    assert counts["within"] + counts["within_noise"] <= 1 and counts["exceeds"] >= 20


def test_what_is_left_beyond_the_noise_is_the_true_difference():
    beyond = difference_of_samples(sample(0), sample(1, MEANS + 0.1)).beyond_noise
    assert beyond.low < 0.1 < beyond.high and beyond.rmse == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        ({}, "draw their noise differently"),
        ({"repeats": False}, "Seeding does not make them repeat"),
        ({"deviation": 0}, "noise may be frozen"),
    ],
)
def test_the_cause_is_named(new, cause):
    assert cause in str(describe_against_limit(difference_of_samples(sample(0), sample(1, **new)), 0.02))
