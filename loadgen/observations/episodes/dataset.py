"""What a format's reader must offer."""

import importlib
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vlaprof.common.errors import InputError


class Dataset(ABC):
    """An episode is known by its place. Nothing is read before it is asked for."""

    names: list[str]
    keys: list[str]
    """Of the arrays that have a row for each step."""
    files: list[Path]
    """Those that identify it."""
    uneven: dict[str, int] = {}
    """The other arrays, with their numbers of rows."""

    @abstractmethod
    def length(self, episode: int) -> int: ...

    @abstractmethod
    def rows(self, episode: int, key: str, steps: Sequence[int]) -> Iterator[np.ndarray]:
        """The steps rise."""

    @abstractmethod
    def instructions(self, episode: int, steps: Sequence[int]) -> list[str] | None: ...


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"These episodes need {name}. Install vlaprof with its `episodes` extra.") from error


def decoded_image(content: bytes) -> np.ndarray:
    with Image.open(io.BytesIO(content)) as image:
        return np.asarray(image.convert("RGB") if image.mode == "P" else image)


def channels_last(image: np.ndarray) -> np.ndarray:
    if image.ndim == 3 and image.shape[0] <= 4 < image.shape[2]:
        return np.moveaxis(image, 0, -1)
    return image[..., None] if image.ndim == 2 else image
