"""Reads the header of NumPy's .npy format. `np.load` would allocate the whole array that the header claims."""

from dataclasses import dataclass
from typing import IO, Any

import numpy as np


@dataclass(frozen=True)
class NpyHeader:
    shape: tuple[int, ...]
    column_major: bool
    dtype: np.dtype[Any]


def read_npy_header(stream: IO[bytes]) -> NpyHeader:
    """Leaves the stream at the first byte of the array's data."""
    if np.lib.format.read_magic(stream) == (1, 0):
        return NpyHeader(*np.lib.format.read_array_header_1_0(stream))
    return NpyHeader(*np.lib.format.read_array_header_2_0(stream))
