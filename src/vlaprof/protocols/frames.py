"""Camera frames: generated ones, and the user's own."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from vlaprof.protocols.errors import InputError
from vlaprof.protocols.observation import Frame
from vlaprof.protocols.protocol import Camera

MAX_USER_FRAMES = 32
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm")
_OBJECTS_IN_VIEW = 6


def random_bytes(source: np.random.PCG64, count: int) -> Frame:
    # NumPy promises that a bit generator's raw stream never changes; its distributions may.
    return np.asarray(source.random_raw(-(-count // 8)), dtype="<u8").view(np.uint8)[:count]


def generate_frame(camera: Camera, source: np.random.PCG64) -> Frame:
    """Shading at every scale and a few hard edges, so that it compresses as a photograph does.

    All arithmetic is on integers, which gives the same pixels on every machine.
    """
    frame = np.full((camera.height, camera.width, 3), 128, np.int32)
    for _ in range(_OBJECTS_IN_VIEW):
        top, left, tall, wide, *colour = (int(value) for value in random_bytes(source, 7))
        rows = slice(top * camera.height // 256, (top + tall // 2) * camera.height // 256)
        columns = slice(left * camera.width // 256, (left + wide // 2) * camera.width // 256)
        frame[rows, columns] = 64 + np.array(colour) // 2
    for cell_px, contrast_percent, channels in ((64, 40, 3), (32, 30, 1), (16, 20, 1), (8, 14, 1), (3, 8, 1)):
        frame += (_smooth_noise(camera, cell_px, channels, source) - 128) * contrast_percent // 100
    return frame.clip(0, 255).astype(np.uint8)


def _smooth_noise(camera: Camera, cell_px: int, channels: int, source: np.random.PCG64) -> np.ndarray:
    rows, columns = camera.height // cell_px + 2, camera.width // cell_px + 2
    cells = random_bytes(source, rows * columns * channels).reshape(rows, columns, channels).squeeze()
    image = Image.fromarray(cells).resize((camera.width, camera.height), Image.Resampling.BILINEAR)
    return np.asarray(image, np.int32).reshape(camera.height, camera.width, channels)


def cameras_in(folder: Path) -> dict[str, Camera]:
    """The cameras that a folder of frames has, each at the size of its first frame."""
    if not folder.is_dir():
        raise InputError(f"The frames folder {folder} does not exist. Correct 'frames' in the protocol.")
    cameras = {}
    for child in sorted(folder.iterdir()):
        if child.is_dir() and (files := _image_files(child)):
            image = _open(files[0])
            if min(image.size) < 8:
                raise InputError(f"{files[0]} is too small for a frame: the least is 8×8.")
            cameras[child.name] = Camera(height=image.height, width=image.width)
    if not cameras:
        raise InputError(f"{folder} has no frames. It needs a folder of images for each camera.")
    return cameras


def read_frames(folder: Path, name: str, camera: Camera) -> list[Frame]:
    files = _image_files(folder / name)
    if not files:
        found = ", ".join(cameras_in(folder))
        raise InputError(f"No images for camera '{name}' in {folder / name}. There are frames for: {found}.")
    spread = files[:: -(-len(files) // MAX_USER_FRAMES)]
    size = (camera.width, camera.height)
    return [np.asarray(_open(file).resize(size, Image.Resampling.BILINEAR)) for file in spread]


def _image_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() in _IMAGE_SUFFIXES)


def _open(file: Path) -> Image.Image:
    try:
        with Image.open(file) as image:
            if image.mode.startswith(("I", "F")):
                raise InputError(f"{file} has more than 8 bits a channel. Save the frames as 8-bit RGB.")
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the frame {file}: {error}. Replace or remove it.") from error
