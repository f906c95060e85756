import io
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from vlaprof.loadgen.observations import inputs as inputs_module
from vlaprof.loadgen.observations.frames import cameras_in
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.protocols.protocol import Camera, Protocol
from vlaprof.protocols.protocol_file import load_protocol


def test_no_two_requests_carry_the_same_image():
    inputs = FixedInputs(load_protocol("openvla-libero"))
    images = {
        make(index)["images"]["image"].tobytes() for make in (inputs.timed, inputs.warmup) for index in range(300)
    }
    assert len(images) == 600


def test_the_hash_follows_the_inputs_and_not_their_number():
    def digest(**changes):
        return FixedInputs(load_protocol("robotwin", **changes)).sha256()

    assert digest() == digest(requests=7, warmup=3, precision="fp16")
    assert len({digest(), digest(seed=1), digest(instruction="other"), digest(state_dim=7)}) == 4


def test_generated_frames_compress_neither_like_black_nor_like_noise():
    def jpeg_bytes(pixels):
        Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=90)
        return stream.tell()

    frame = FixedInputs(load_protocol("robotwin")).timed(0)["images"]["head"]
    noise = np.random.default_rng(0).integers(0, 256, frame.shape, np.uint8)
    assert 3 * jpeg_bytes(frame * 0) < jpeg_bytes(frame) < jpeg_bytes(noise) / 3


@pytest.mark.parametrize("size", [8, 224])
def test_generated_frames_move_and_defeat_a_coarse_cache(size):
    inputs = FixedInputs(Protocol(cameras={"top": Camera(height=size, width=size)}))
    frames = [inputs.timed(index)["images"]["top"] for index in range(2000)]
    assert len({(frame >> 4).tobytes() for frame in frames}) == len(frames)
    if size > 8:
        assert len({(frame[::32, ::32] >> 5).tobytes() for frame in frames}) == len(frames)
        assert all(3 < np.abs(one.astype(int) - other).mean() < 25 for one, other in pairwise(frames[:100]))


def numbered_frames(count, **protocol):
    Path("frames/top").mkdir(parents=True, exist_ok=True)
    for number in range(count):
        Image.new("RGB", (16, 16), (2 * (number % 100), 2 * (number // 100), 0)).save(f"frames/top/{number}.png")
    return FixedInputs(Protocol(frames="frames", cameras=cameras_in(Path("frames")), **protocol))


def number_of(observation):
    low, high, _ = (int(value) // 2 for value in observation["images"]["top"][0, 0])
    return low + 100 * high


@pytest.mark.parametrize("cache_bytes", [2**20, 5000])
def test_every_frame_is_sent_in_order_and_never_twice_alike(monkeypatch, cache_bytes):
    monkeypatch.setattr(inputs_module, "_FRAME_CACHE_BYTES", cache_bytes)
    inputs = numbered_frames(300, requests=700)
    sent = [inputs.timed(index) for index in range(700)]
    assert [number_of(each) for each in sent] == [*range(300), *range(300), *range(0, 300, 3)]
    assert not any((each["images"]["top"] & 1).any() for each in sent[:300])
    assert len({each["images"]["top"].tobytes() for each in [*sent, *map(inputs.warmup, range(300))]}) == 1000


def test_the_hash_follows_every_frame():
    before = numbered_frames(300).sha256()
    Image.new("RGB", (16, 16), (9, 9, 9)).save("frames/top/171.png")
    assert FixedInputs(Protocol(frames="frames", cameras=cameras_in(Path("frames")))).sha256() != before
