"""What a camera shows: a generated scene that it moves through, or the user's own frames."""

import hashlib
import math
import typing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from vlaprof.common.errors import InputError
from vlaprof.common.sorting import natural_order
from vlaprof.protocols.observation import Frame
from vlaprof.protocols.protocol import LEAST_SIDE_PX, Camera

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm")
_OBJECTS_IN_SCENE = 12
# The requests for one sweep of the view and of the moving object. They are primes, so that no path repeats soon.
_VIEW_DOWN_REQUESTS = 23
_VIEW_ACROSS_REQUESTS = 17
_OBJECT_DOWN_REQUESTS = 13
_OBJECT_ACROSS_REQUESTS = 19


class Footage(typing.Protocol):
    """One camera's frames. `noise` is random bytes of a frame's shape, and every result is a new array."""

    def frame(self, index: int, noise: Frame | None) -> Frame: ...

    def contrast(self, side: bool, noise: Frame | None) -> Frame:
        """One of two frames that look as different as any do."""

    def digest(self) -> bytes: ...


def random_bytes(source: np.random.PCG64, count: int) -> Frame:
    # NumPy promises that a bit generator's raw stream never changes; its distributions may.
    words = source.random_raw(math.ceil(count / 8))
    return np.asarray(words, dtype="<u8").view(np.uint8)[:count]


class GeneratedFootage:
    """A view that pans over a larger scene while an object crosses it, with a sensor's noise.

    All arithmetic is on integers, which gives the same pixels on every machine.
    """

    def __init__(self, camera: Camera, source: np.random.PCG64) -> None:
        self._height = camera.height
        self._width = camera.width
        self._scene = _generate(camera.height * 3 // 2, camera.width * 3 // 2, source)
        self._object = _generate(camera.height // 4, camera.width // 4, source) // 2

    def frame(self, index: int, noise: Frame | None) -> Frame:
        top = _back_and_forth(index, _VIEW_DOWN_REQUESTS, self._height // 2)
        left = _back_and_forth(index, _VIEW_ACROSS_REQUESTS, self._width // 2)
        frame = self._scene[top : top + self._height, left : left + self._width].copy()

        object_height, object_width, _ = self._object.shape
        row = _back_and_forth(index, _OBJECT_DOWN_REQUESTS, self._height - object_height)
        column = _back_and_forth(index, _OBJECT_ACROSS_REQUESTS, self._width - object_width)
        frame[row : row + object_height, column : column + object_width] = self._object
        return _with_grain(frame, noise)

    def contrast(self, side: bool, noise: Frame | None) -> Frame:
        """A bright frame from one end of the view's sweep, or a dark one from the other."""
        if side:
            bright = self.frame(_VIEW_DOWN_REQUESTS, noise=None) // 2 + np.uint8(124)
            return _with_grain(bright, noise)
        dark = self.frame(0, noise=None) // 2
        return _with_grain(dark, noise)

    def digest(self) -> bytes:
        return hashlib.sha256(self._scene.tobytes() + self._object.tobytes()).digest()


def _back_and_forth(index: int, sweep_requests: int, span_px: int) -> int:
    """A position that moves from `span_px` to 0 in one sweep, and back in the next."""
    return abs(index % (2 * sweep_requests) - sweep_requests) * span_px // sweep_requests


def _with_grain(frame: Frame, noise: Frame | None) -> Frame:
    if noise is not None:
        frame += noise & np.uint8(3)
    return frame


def _generate(height: int, width: int, source: np.random.PCG64) -> Frame:
    """Shading at every scale and a few hard edges, so that it compresses as a photograph does."""
    scene = np.full((height, width, 3), 128, np.int32)
    for _ in range(_OBJECTS_IN_SCENE):
        _paint_rectangle(scene, source)
    _add_shading(scene, source, cell_px=64, contrast_percent=40, channels=3)
    _add_shading(scene, source, cell_px=32, contrast_percent=30, channels=1)
    _add_shading(scene, source, cell_px=16, contrast_percent=20, channels=1)
    _add_shading(scene, source, cell_px=8, contrast_percent=14, channels=1)
    _add_shading(scene, source, cell_px=3, contrast_percent=8, channels=1)
    # This leaves room for the grain.
    return scene.clip(0, 252).astype(np.uint8)


def _paint_rectangle(scene: np.ndarray, source: np.random.PCG64) -> None:
    height, width, _ = scene.shape
    # The place and the size are in 256ths of the scene.
    top, left, tall, wide, *colour = random_bytes(source, 7).tolist()
    rows = slice(top * height // 256, (top + tall // 3) * height // 256)
    columns = slice(left * width // 256, (left + wide // 3) * width // 256)
    scene[rows, columns] = 64 + np.array(colour) // 2


def _add_shading(
    scene: np.ndarray, source: np.random.PCG64, cell_px: int, contrast_percent: int, channels: int
) -> None:
    height, width, _ = scene.shape
    shape = (height // cell_px + 2, width // cell_px + 2, channels)
    cells = Image.fromarray(random_bytes(source, math.prod(shape)).reshape(shape).squeeze())
    smooth = np.asarray(cells.resize((width, height), Image.Resampling.BILINEAR), np.int32)
    scene += (smooth.reshape(height, width, channels) - 128) * contrast_percent // 100


@dataclass(frozen=True, slots=True)
class _Fingerprint:
    pixels_digest: bytes
    thumbnail: Frame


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
        fingerprints = [_fingerprint(file, _version(file)) for file in self._files]
        self._digests = [fingerprint.pixels_digest for fingerprint in fingerprints]
        thumbnails = np.array([fingerprint.thumbnail for fingerprint in fingerprints], np.int16)
        self._one_extreme = _most_unlike(thumbnails, 0)
        self._other_extreme = _most_unlike(thumbnails, self._one_extreme)

    def frame(self, index: int, noise: Frame | None) -> Frame:
        frame = self._decoded(index % self.count)
        if noise is None:
            return frame.copy()
        return frame ^ (noise & np.uint8(1))

    def _decoded(self, index: int) -> Frame:
        if index in self._cache:
            return self._cache[index]
        frame = np.asarray(_open(self._files[index]).resize(self._size, Image.Resampling.BILINEAR))
        if len(self._cache) < self._most_cached:
            self._cache[index] = frame
        return frame

    def contrast(self, side: bool, noise: Frame | None) -> Frame:
        return self.frame(self._other_extreme if side else self._one_extreme, noise)

    def digest(self) -> bytes:
        return hashlib.sha256(b"".join(self._digests)).digest()


def _most_unlike(thumbnails: np.ndarray, index: int) -> int:
    return int(np.abs(thumbnails - thumbnails[index]).sum(axis=1).argmax())


def cameras_in(folder: Path) -> dict[str, Camera]:
    """The cameras that a folder of frames has, each at the size of its first frame."""
    if not folder.is_dir():
        problem = "is a file" if folder.exists() else "does not exist"
        raise InputError(f"The protocol's 'frames' must name a folder of images, and {folder} {problem}.")
    cameras = {}
    for child in sorted(folder.iterdir()):
        files = _image_files(child) if child.is_dir() else []
        if not files:
            continue
        image = _open(files[0])
        if min(image.size) < LEAST_SIDE_PX:
            raise InputError(f"{files[0]} is too small for a frame: the least is {LEAST_SIDE_PX}×{LEAST_SIDE_PX}.")
        cameras[child.name] = Camera(height=image.height, width=image.width)
    if not cameras:
        raise InputError(f"{folder} has no frames. It needs a folder of images for each camera.")
    return cameras


def _image_files(folder: Path) -> list[Path]:
    files = (file for file in folder.glob("[!.]*") if file.suffix.lower() in _IMAGE_SUFFIXES)
    return sorted(files, key=lambda file: (natural_order(file.stem), file.name))


def _version(file: Path) -> tuple[int, ...]:
    """Values that change when the file does. A broken link has them too, and is reported when it is opened."""
    status = file.stat() if file.exists() else file.lstat()
    return status.st_ino, status.st_size, status.st_ctime_ns


@lru_cache(maxsize=200_000)
def _fingerprint(file: Path, version: tuple[int, ...]) -> _Fingerprint:
    """It is cached because every launch asks again. `version` only serves as a part of the cache's key."""
    image = _open(file)
    thumbnail = np.asarray(image.resize((4, 4), Image.Resampling.BOX)).ravel()
    return _Fingerprint(hashlib.sha256(image.tobytes()).digest(), thumbnail)


def _open(file: Path) -> Image.Image:
    try:
        with Image.open(file) as image:
            if image.mode.startswith(("I", "F")):
                raise InputError(f"{file} has more than 8 bits a channel. Save the frames as 8-bit RGB.")
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the frame {file}: {error}. Replace or remove it.") from error
