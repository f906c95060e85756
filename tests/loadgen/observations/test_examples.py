"""The observations on which actions are compared."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from vlaprof.loadgen.observations.episodes.opening import Episodes
from vlaprof.loadgen.observations.episodes.replay import RecordedInputs
from vlaprof.loadgen.observations.examples import spread_place
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.protocols.protocol import Camera, Protocol

PROTOCOL = Protocol(cameras={"top": Camera(height=48, width=64)}, state_dim=2)


def examples(inputs):
    return [inputs.example(number) for number in range(32)]


def test_generated_examples_differ_in_colour_structure_state_and_instruction():
    observations = examples(FixedInputs(PROTOCOL))
    pictures = np.array([each["images"]["top"] for each in observations], float)
    colours = pictures.mean(axis=(1, 2))
    red_less_blue = colours[:, 0] - colours[:, 2]
    assert red_less_blue.min() < -60 and red_less_blue.max() > 60
    shapes = (pictures - colours[:, None, None]).reshape(32, -1)
    assert shapes.std(axis=1).min() > 10 and np.abs(np.corrcoef(shapes) - np.eye(32)).mean() < 0.3
    assert np.std([each["state"] for each in observations], axis=0).min() > 0.4
    assert len({each["instruction"] for each in observations}) == 8


def test_examples_depend_on_the_seed_alone_and_keep_to_stated_instructions():
    stated = PROTOCOL.with_values(instruction=["left", "right"])
    first, again, other = (examples(FixedInputs(stated.with_values(seed=seed))) for seed in (0, 0, 1))
    pictures = [{each["images"]["top"].tobytes() for each in series} for series in (first, again, other)]
    assert pictures[0] == pictures[1] and pictures[0].isdisjoint(pictures[2])
    assert {each["instruction"] for each in first} == {"left", "right"}


@pytest.mark.parametrize("places", [1, 2, 3, 10, 33, 64, 1000])
def test_no_place_is_taken_twice(places):
    for seed in (0, 1, 2**32 - 1):
        assert sorted(spread_place(number, places, seed) for number in range(places)) == list(range(places))


def replayed(lengths, seed=0):
    Path("data").mkdir(exist_ok=True)
    for number, length in enumerate(lengths):
        state = np.array([[number, step] for step in range(length)], np.float32)
        np.savez(
            f"data/{number}.npz", state=state, top=np.zeros((length, 48, 64, 3), np.uint8), instruction=f"t{number}"
        )
    return examples(RecordedInputs(PROTOCOL.with_values(episodes="data", seed=seed), Episodes("data")))


def test_examples_are_spread_over_the_episodes_and_the_next_seed_takes_other_steps():
    series = [replayed([20, 30, 14], seed) for seed in (4, 5)]
    places = [{tuple(each["state"].round()) for each in observations} for observations in series]
    assert len(places[0] | places[1]) == 64 and {episode for episode, _ in places[0]} == {0, 1, 2}
    assert all(each["instruction"] == f"t{each['state'][0]:.0f}" for each in series[0])


def test_generated_examples_follow_when_the_episodes_run_out():
    assert [each["images"]["top"].max() > 1 for each in replayed([5, 4])] == [False] * 9 + [True] * 23


def test_examples_are_spread_over_the_users_frames():
    Path("frames/top").mkdir(parents=True)
    for number in range(100):
        Image.new("RGB", (64, 48), (2 * number, 0, 0)).save(f"frames/top/{number}.png")
    shown = {
        each["images"]["top"][0, 0, 0] // 2 for each in examples(FixedInputs(PROTOCOL.with_values(frames="frames")))
    }
    assert len(shown) == 32 and min(shown) < 10 and max(shown) > 90
