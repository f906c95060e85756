"""What a camera shows: a generated scene that it moves through, or the user's own frames."""

import hashlib
import typing
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from vlaprof.common.errors import InputError
from vlaprof.common.sorting import natural_order
from vlaprof.protocols.observation import Frame
from vlaprof.protocols.protocol import Camera

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm")
_OBJECTS_IN_SCENE = 12
# Requests for one sweep of the view and of the moving object, down and across. Primes, so that no path repeats soon.
_SWEEPS = (23, 17, 13, 19)


class Footage(typing.Protocol):
    """One camera's frames. `noise` is random bytes of a frame's shape, and every result is a new array."""

    def frame(self, index: int, noise: Frame | None) -> Frame: ...

    def contrast(self, side: bool, noise: Frame | None) -> Frame:
        """One of two frames that look as different as any do."""

    def digest(self) -> bytes: ...


def random_bytes(source: np.random.PCG64, count: int) -> Frame:
    # NumPy promises that a bit generator's raw stream never changes; its distributions may.
    return np.asarray(source.random_raw(-(-count // 8)), dtype="<u8").view(np.uint8)[:count]


class GeneratedFootage:
    """A view that pans over a larger scene while an object crosses it, with a sensor's noise.

    All arithmetic is on integers, which gives the same pixels on every machine.
    """

    def __init__(self, camera: Camera, source: np.random.PCG64) -> None:
        self._height, self._width = camera.height, camera.width
        self._scene = _generate(camera.height * 3 // 2, camera.width * 3 // 2, source)
        self._object = _generate(camera.height // 4, camera.width // 4, source) // 2

    def frame(self, index: int, noise: Frame | None) -> Frame:
        height, width, (tall, wide, _) = self._height, self._width, self._object.shape
        spans = (height // 2, width // 2, height - tall, width - wide)
        top, left, row, column = (
            abs(index % (2 * sweep) - sweep) * span // sweep for sweep, span in zip(_SWEEPS, spans, strict=True)
        )
        frame = self._scene[top : top + height, left : left + width].copy()
        frame[row : row + tall, column : column + wide] = self._object
        return _with_grain(frame, noise)

    def contrast(self, side: bool, noise: Frame | None) -> Frame:
        return _with_grain(self.frame(_SWEEPS[0] * side, None) // 2 + np.uint8(124 * side), noise)

    def digest(self) -> bytes:
        return hashlib.sha256(self._scene.tobytes() + self._object.tobytes()).digest()


def _with_grain(frame: Frame, noise: Frame | None) -> Frame:
    if noise is not None:
        frame += noise & np.uint8(3)
    return frame


def _generate(height: int, width: int, source: np.random.PCG64) -> Frame:
    """Shading at every scale and a few hard edges, so that it compresses as a photograph does."""
    scene = np.full((height, width, 3), 128, np.int32)
    for _ in range(_OBJECTS_IN_SCENE):
        top, left, tall, wide, *colour = (int(value) for value in random_bytes(source, 7))
        rows = slice(top * height // 256, (top + tall // 3) * height // 256)
        columns = slice(left * width // 256, (left + wide // 3) * width // 256)
        scene[rows, columns] = 64 + np.array(colour) // 2
    for cell_px, contrast_percent, channels in ((64, 40, 3), (32, 30, 1), (16, 20, 1), (8, 14, 1), (3, 8, 1)):
        shape = (height // cell_px + 2, width // cell_px + 2, channels)
        cells = Image.fromarray(random_bytes(source, int(np.prod(shape))).reshape(shape).squeeze())
        smooth = np.asarray(cells.resize((width, height), Image.Resampling.BILINEAR), np.int32)
        scene += (smooth.reshape(height, width, channels) - 128) * contrast_percent // 100
    # This leaves room for the grain.
    return scene.clip(0, 252).astype(np.uint8)


class FolderFootage:
    """The images in a folder, in order. Those that do not fit into `cache_bytes` are decoded each time."""

    def __init__(self, folder: Path, name: str, camera: Camera, cache_bytes: int) -> None:
        self._files = _image_files(folder / name)
        if not self._files:
            found = ", ".join(cameras_in(folder))
            raise InputError(f"No images for camera '{name}' in {folder / name}. There are frames for: {found}.")
        self.count = len(self._files)
        self._size = (camera.width, camera.height)
        self._cache: dict[int, Frame] = {}
        self._most_cached = cache_bytes // (3 * camera.height * camera.width)
        self._digests, thumbnails = zip(*(_inspect(file, _version(file)) for file in self._files), strict=True)
        views = np.array(thumbnails, np.int16)
        first = int(np.abs(views - views[0]).sum(axis=1).argmax())
        self._contrasting = (first, int(np.abs(views - views[first]).sum(axis=1).argmax()))

    def frame(self, index: int, noise: Frame | None) -> Frame:
        place = index % self.count
        if (frame := self._cache.get(place)) is None:
            frame = np.asarray(_open(self._files[place]).resize(self._size, Image.Resampling.BILINEAR))
            if len(self._cache) < self._most_cached:
                self._cache[place] = frame
        return frame.copy() if noise is None else frame ^ (noise & np.uint8(1))

    def contrast(self, side: bool, noise: Frame | None) -> Frame:
        return self.frame(self._contrasting[side], noise)

    def digest(self) -> bytes:
        return hashlib.sha256(b"".join(self._digests)).digest()


def cameras_in(folder: Path) -> dict[str, Camera]:
    """The cameras that a folder of frames has, each at the size of its first frame."""
    if not folder.is_dir():
        problem = "is a file" if folder.exists() else "does not exist"
        raise InputError(f"The protocol's 'frames' must name a folder of images, and {folder} {problem}.")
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


def _image_files(folder: Path) -> list[Path]:
    files = (file for file in folder.glob("[!.]*") if file.suffix.lower() in _IMAGE_SUFFIXES)
    return sorted(files, key=lambda file: (natural_order(file.stem), file.name))


def _version(file: Path) -> tuple[int, ...]:
    status = file.stat() if file.exists() else file.lstat()
    return status.st_ino, status.st_size, status.st_ctime_ns


@lru_cache(maxsize=200_000)
def _inspect(file: Path, version: tuple[int, ...]) -> tuple[bytes, Frame]:
    """The hash of its pixels, and a thumbnail. Cached, because every launch asks again."""
    image = _open(file)
    return hashlib.sha256(image.tobytes()).digest(), np.asarray(image.resize((4, 4), Image.Resampling.BOX)).ravel()


def _open(file: Path) -> Image.Image:
    try:
        with Image.open(file) as image:
            if image.mode.startswith(("I", "F")):
                raise InputError(f"{file} has more than 8 bits a channel. Save the frames as 8-bit RGB.")
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the frame {file}: {error}. Replace or remove it.") from error
