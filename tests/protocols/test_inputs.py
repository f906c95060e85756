import io

import numpy as np
from PIL import Image

from vlaprof.protocols.inputs import FixedInputs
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
