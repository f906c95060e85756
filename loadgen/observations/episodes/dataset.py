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

MOST_CHANNELS = 4


class Dataset(ABC):
    """Recorded episodes, each addressed by its index. Their steps are read only when they are asked for."""

    names: list[str]
    """The name of each episode, for messages."""
    keys: list[str]
    """The keys of the arrays that have a row for each step."""
    files: list[Path]
    """The files that the dataset's hash is taken from."""
    uneven: dict[str, int]
    """The other arrays, with their numbers of rows."""

    @abstractmethod
    def length(self, episode: int) -> int: ...

    @abstractmethod
    def rows(self, episode: int, key: str, steps: Sequence[int]) -> Iterator[np.ndarray]:
        """One array's rows at the given steps, which must be in rising order."""

    @abstractmethod
    def instructions(self, episode: int, steps: Sequence[int]) -> list[str] | None: ...

    def task(self, episode: int) -> str:
        """Episodes of one task have the same text. It is asked of every episode, so it must be cheap."""
        instructions = self.instructions(episode, [0])
        return instructions[0] if instructions else ""


def library(name: str) -> Any:
    """Imports an optional dependency."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"These episodes need {name}. Install vlaprof with its `episodes` extra.") from error


def decoded_image(content: bytes) -> np.ndarray:
    with Image.open(io.BytesIO(content)) as image:
        return np.asarray(image.convert("RGB") if image.mode == "P" else image)


def channels_last(image: np.ndarray) -> np.ndarray:
    """The image as (height, width, channels), however it was stored."""
    if image.ndim == 2:
        return image[..., None]
    if image.ndim == 3 and image.shape[0] <= MOST_CHANNELS < image.shape[2]:
        return np.moveaxis(image, 0, -1)
    return image
