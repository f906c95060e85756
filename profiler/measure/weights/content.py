"""Tells what a file holds without loading it."""

import codecs
import mmap
import os
import re
import zipfile
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import IO, Any

from numpy.lib import format as npy

from vlaprof.profiler.measure.processes.file_watch import HEAD_BYTES

# In the order that loaders prefer them.
WEIGHT_SUFFIXES = (
    ".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".engine", ".plan", ".trt", ".onnx", ".tflite", ".ot",
)  # fmt: skip
# The other suffixes are also those of text files, such as Python's `.pth`.
_SUFFIXES_NEVER_OF_TEXT = (".safetensors", ".bin", ".pt")
_ORBAX_MARKERS = ("_METADATA", "manifest.ocdbt", "_CHECKPOINT_METADATA")

_SAFETENSORS = rb".{4}\0{4}\{[\"} ]"
_OLD_TORCH = rb"\x80.\x8a\x0a\x6c\xfc\x9c\x46"
_TORCH_ZIP = rb"PK\x03\x04.{26}[^\0]*?/(data\.pkl|constants\.pkl|archive_format|data/\d)"
# GGUF, TensorRT, LiteRT, ONNX Runtime and ExecuTorch.
_EXPORTED_MODELS = rb"GGUF|[fp]trt|.{4}(TFL3|ORTM|ET\d\d)"
_WEIGHTS = re.compile(b"|".join([_SAFETENSORS, _OLD_TORCH, _TORCH_ZIP, _EXPORTED_MODELS]), re.DOTALL)
_PICKLES = re.compile(_TORCH_ZIP + rb"|\x80[\x02-\x05][\x8a\x95}(\]c]", re.DOTALL)
_NUMPY_ARRAYS = re.compile(rb"\x93NUMPY|PK\x03\x04.{26}[^\0]*?\.npy", re.DOTALL)
_HDF5_OR_PICKLE = re.compile(rb"\x89HDF|\x80[\x02-\x05]")
_NOT_WEIGHTS = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF|OggS|\x1a\x45\xdf\xa3|.{4}ftyp"  # pictures, sound and video
    rb"|..\r\n[\0-\3]\0\0\0|PK\x03\x04.{26}[^\0]*?\.py|!<arch>"  # compiled Python, and archives of code
    rb"|\0\x01\0\0\0.\x01|OTTO|ttcf|TZif|SQLite format|PAR1"  # fonts, time zones and tables
    rb"|\n.\n.<(unk|pad|s)>",  # a SentencePiece vocabulary
    re.DOTALL,
)
# An ONNX tensor that is kept in another file has the entries `location`, `offset` and `length`, in protobuf.
_ONNX_LOCATION = re.compile(rb"\x0a\x08location\x12(?P<name_length>[\x01-\x7f])")
_ONNX_NUMBER = re.compile(rb"\x6a.\x0a\x06(offset|length)\x12.(?P<digits>\d+)", re.DOTALL)
_ONNX_NUMBERS_BYTES = 80


class Content(Enum):
    WEIGHTS = auto()
    """A format that is made for a model's weights."""
    ARRAYS = auto()
    """NumPy files of real numbers."""
    DATA = auto()
    """Pickles, HDF5 and other arrays, which hold datasets as often as weights."""
    LIBRARY = auto()
    """Native code. A compiled model can have its weights inside."""
    UNKNOWN = auto()
    OTHER = auto()
    """Text, pictures and the like."""


def read_head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(HEAD_BYTES)


def content_of(file: Path, head: bytes | None = None) -> Content:
    """This goes by the file's first bytes. Its name counts only for formats that have no signature."""
    if head is None:
        head = read_head(file)
    if _WEIGHTS.match(head) or (file.suffix in WEIGHT_SUFFIXES and is_lfs_pointer(head)):
        return Content.WEIGHTS
    if _NUMPY_ARRAYS.match(head):
        return Content.ARRAYS if _holds_real_numbers(file) else Content.DATA
    if head.startswith(b"\x7fELF"):
        return Content.LIBRARY
    if _NOT_WEIGHTS.match(head) or (_is_text(head) and file.suffix not in _SUFFIXES_NEVER_OF_TEXT):
        return Content.OTHER
    if file.name.removesuffix(".tar").endswith(WEIGHT_SUFFIXES) or orbax_folder(file):
        return Content.WEIGHTS
    if _HDF5_OR_PICKLE.match(head):
        return Content.DATA
    return Content.UNKNOWN


def is_torch(head: bytes) -> bool:
    return re.match(_OLD_TORCH + b"|" + _TORCH_ZIP, head, re.DOTALL) is not None


def is_numpy(head: bytes) -> bool:
    return _NUMPY_ARRAYS.match(head) is not None


def has_tensor_format(head: bytes) -> bool:
    return is_safetensors(head) or is_torch(head) or is_numpy(head) or head.startswith(b"GGUF")


def is_engine(file: Path) -> bool:
    """Whether it is a model that TensorRT has compiled."""
    head = read_head(file)
    if head.startswith((b"ftrt", b"ptrt")):
        return True
    return file.suffix in (".engine", ".plan", ".trt") and not has_tensor_format(head)


def is_pickle(file: Path) -> bool:
    return _PICKLES.match(read_head(file)) is not None


def is_safetensors(head: bytes) -> bool:
    return re.match(_SAFETENSORS, head, re.DOTALL) is not None


def is_lfs_pointer(head: bytes) -> bool:
    return head.startswith(b"version https://git-lfs")


def orbax_folder(file: Path) -> Path | None:
    """The outermost Orbax checkpoint that the file is a part of. Its data files have no suffix and no signature."""
    if file.suffix in WEIGHT_SUFFIXES:
        return None
    for folder in reversed(file.parents[:4]):
        if any((folder / name).exists() for name in _ORBAX_MARKERS):
            return folder
    return None


def onnx_data(graph: Path) -> dict[Path, int]:
    """The files that hold an ONNX graph's tensors, each with the size in bytes that the graph expects of it."""
    if graph.suffix != ".onnx" or not graph.is_file() or graph.stat().st_size == 0:
        return {}
    needed_bytes: dict[Path, int] = {}
    with graph.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for location in _ONNX_LOCATION.finditer(content):
            name_end = location.end() + ord(location["name_length"])
            data_file = graph.parent / os.fsdecode(content[location.end() : name_end])
            tensor_end = _offset_plus_length(content[name_end : name_end + _ONNX_NUMBERS_BYTES])
            needed_bytes[data_file] = max(needed_bytes.get(data_file, 0), tensor_end)
    return needed_bytes


def _offset_plus_length(entries: bytes) -> int:
    total = 0
    number = _ONNX_NUMBER.match(entries)
    while number:
        total += int(number["digits"])
        number = _ONNX_NUMBER.match(entries, number.end())
    return total


def _is_text(head: bytes) -> bool:
    try:
        # The head may end in the middle of a character, which only an incremental decoder allows.
        text = codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return re.search(r"[\0-\x08]", text) is None


def _holds_real_numbers(file: Path) -> bool:
    """False for recorded pictures, which are integers in three or more dimensions."""
    try:
        # NumPy stores bfloat16 as raw pairs of bytes, whose kind is V.
        return all(dtype.kind in ("f", "V") or len(shape) < 3 for shape, dtype in array_headers(file))
    except (OSError, ValueError, zipfile.BadZipFile):
        return False


def array_headers(file: Path) -> Iterator[tuple[tuple[int, ...], Any]]:
    """The shape and dtype of each array in a NumPy file."""
    for array in _open_arrays(file):
        read_header = npy.read_array_header_1_0 if npy.read_magic(array) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(array)
        yield shape, dtype


def _open_arrays(file: Path) -> Iterator[IO[bytes]]:
    """The one array of an .npy file, or each array of an .npz file."""
    with file.open("rb") as stream:
        if not stream.peek(2).startswith(b"PK"):
            yield stream
            return
        with zipfile.ZipFile(stream) as archive:
            for name in archive.namelist():
                with archive.open(name) as member:
                    yield member
