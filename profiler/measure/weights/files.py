"""Looks into a file without loading it: what it holds, and whether it is whole."""

import codecs
import hashlib
import mmap
import os
import re
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import IO

from numpy.lib import format as npy
from safetensors import SafetensorError, safe_open

from vlaprof.common.errors import InputError
from vlaprof.common.folders import cache_folder
from vlaprof.profiler.measure.processes.file_watch import HEAD_BYTES

# In the order that loaders prefer them.
WEIGHT_SUFFIXES = (
    ".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".engine", ".plan", ".trt", ".onnx", ".tflite", ".ot",
)  # fmt: skip
_WORTH_REMEMBERING_BYTES, _SETTLED_NS = 2**20, 2 * 10**9
_ORBAX_MARKERS = ("_METADATA", "manifest.ocdbt", "_CHECKPOINT_METADATA")
_SAFETENSORS = rb".{4}\0{4}\{[\"} ]"
_OLD_TORCH = rb"\x80.\x8a\x0a\x6c\xfc\x9c\x46"
_TORCH_ZIP = rb"PK\x03\x04.{26}[^\0]*?/(data\.pkl|constants\.pkl|archive_format|data/\d)"
_WEIGHTS = re.compile(
    b"|".join([_SAFETENSORS, _OLD_TORCH, _TORCH_ZIP, rb"GGUF|[fp]trt|.{4}(TFL3|ORTM|ET\d\d)"]), re.DOTALL
)
_ARRAYS = re.compile(rb"\x93NUMPY|PK\x03\x04.{26}[^\0]*?\.npy", re.DOTALL)
_OTHER_ARRAYS = re.compile(rb"\x89HDF|\x80[\x02-\x05]")
_NOT_WEIGHTS = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF|OggS|\x1a\x45\xdf\xa3|.{4}ftyp"  # pictures, sound and video
    rb"|..\r\n[\0-\3]\0\0\0|PK\x03\x04.{26}[^\0]*?\.py|!<arch>"  # compiled Python, and archives of code
    rb"|\0\x01\0\0\0.\x01|OTTO|ttcf|TZif|SQLite format|PAR1"  # fonts, time zones and tables
    rb"|\n.\n.<(unk|pad|s)>",  # a SentencePiece vocabulary
    re.DOTALL,
)
_ONNX_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f])")
_ONNX_NUMBER = re.compile(rb"\x6a.\x0a\x06(offset|length)\x12.(\d+)", re.DOTALL)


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


def content_of(file: Path, head: bytes | None = None) -> Content:
    """By its first bytes. The name counts only for formats that have no mark of their own."""
    if head is None:
        with file.open("rb") as stream:
            head = stream.read(HEAD_BYTES)
    if _WEIGHTS.match(head) or (file.suffix in WEIGHT_SUFFIXES and _is_lfs_pointer(head)):
        return Content.WEIGHTS
    if _ARRAYS.match(head):
        return Content.ARRAYS if _holds_real_numbers(file) else Content.DATA
    if head.startswith(b"\x7fELF"):
        return Content.LIBRARY
    if _NOT_WEIGHTS.match(head) or (_is_text(head) and file.suffix not in WEIGHT_SUFFIXES[:3]):
        return Content.OTHER
    if file.name.removesuffix(".tar").endswith(WEIGHT_SUFFIXES) or orbax_folder(file):
        return Content.WEIGHTS
    return Content.DATA if _OTHER_ARRAYS.match(head) else Content.UNKNOWN


def orbax_folder(file: Path) -> Path | None:
    """The Orbax checkpoint that the file is a part of. Its data files have neither a suffix nor a mark."""
    marked = (folder for folder in file.parents[:4] if any((folder / name).exists() for name in _ORBAX_MARKERS))
    return None if file.suffix in WEIGHT_SUFFIXES else next(reversed(list(marked)), None)


def check_whole(file: Path) -> None:
    """Refuses a file that is not the weights it stands for."""
    if not file.exists():
        raise InputError(
            f"{file} is a broken link. Download it again; a container needs the whole hub cache, not one snapshot."
            if file.is_symlink()
            else f"The weight file {file} does not exist."
        )
    if not file.is_file():
        raise InputError(f"{file} is not a regular file.")
    with file.open("rb") as stream:
        head = stream.read(HEAD_BYTES)
    if _is_lfs_pointer(head):
        raise InputError(f"{file} is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository.")
    if not head and file.suffix in WEIGHT_SUFFIXES:
        raise InputError(f"{file} is empty. Download or save it again.")
    if head.startswith(b"PK\x03\x04") and not zipfile.is_zipfile(file):
        raise InputError(f"{file} is cut short. Download or save it again.")
    for data, needed_bytes in onnx_data(file).items():
        if data.is_file() and (size := data.stat().st_size) < needed_bytes:
            raise InputError(
                f"{data} is cut short: it has {size:,} bytes, and {file.name} refers to {needed_bytes:,}. "
                "Download or export it again."
            )
    if re.match(_SAFETENSORS, head, re.DOTALL):
        try:
            with safe_open(file, "numpy"):
                pass
        except SafetensorError as error:
            raise InputError(f"{file} is cut short or damaged ({error}). Download or save it again.") from error


def is_pickle(file: Path) -> bool:
    with file.open("rb") as stream:
        return bool(re.match(_TORCH_ZIP + rb"|\x80[\x02-\x05][\x8a\x95}(\]c]", stream.read(HEAD_BYTES), re.DOTALL))


def onnx_data(graph: Path) -> dict[Path, int]:
    """The files that hold an ONNX graph's tensors, each with the length that the graph expects of it."""
    needed: dict[Path, int] = {}
    if graph.suffix != ".onnx" or not graph.is_file() or not graph.stat().st_size:
        return needed
    with graph.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for start, length in [(match.end(), match[1][0]) for match in _ONNX_LOCATION.finditer(content)]:
            data = graph.parent / os.fsdecode(content[start : start + length])
            following, end_bytes = content[start + length : start + length + 80], 0
            while number := _ONNX_NUMBER.match(following):
                following, end_bytes = following[number.end() :], end_bytes + int(number[2])
            needed[data] = max(needed.get(data, 0), end_bytes)
    return needed


def identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def version(status: os.stat_result) -> tuple[int, ...]:
    return *identity(status), status.st_size, status.st_mtime_ns


def sha256(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(2**22):
            digest.update(block)
    return digest.hexdigest()


def remembered_sha256(file: Path, on_hashing: Callable[[Path], None] = lambda _: None) -> str:
    """A large file's is kept between runs, by its change time among the rest. No program can set that back."""

    def entry() -> Path:
        status = file.stat()
        key = repr((str(file.resolve()), version(status), status.st_ctime_ns))
        return cache_folder() / "hashes" / hashlib.sha256(key.encode(errors="replace")).hexdigest()

    before, status = entry(), file.stat()
    with suppress(OSError):
        if len(known := before.read_text()) == 64:
            return known
    on_hashing(file)
    # A file that was written just now may change again within its clock's tick.
    is_settled, digest = time.time_ns() - status.st_ctime_ns > _SETTLED_NS, sha256(file)
    with suppress(OSError):
        if status.st_size >= _WORTH_REMEMBERING_BYTES and is_settled and entry() == before:
            before.parent.mkdir(parents=True, exist_ok=True)
            before.write_text(digest)
    return digest


def _is_lfs_pointer(head: bytes) -> bool:
    return head.startswith(b"version https://git-lfs")


def _is_text(head: bytes) -> bool:
    try:
        return not re.search(r"[\0-\x08]", codecs.getincrementaldecoder("utf-8")().decode(head))
    except UnicodeDecodeError:
        return False


def _holds_real_numbers(file: Path) -> bool:
    """Recorded pictures are bytes. NumPy stores bfloat16 as raw pairs of them."""
    try:
        return all(kind in "fV" or dimensions < 3 for kind, dimensions in _arrays_in(file))
    except (OSError, ValueError, zipfile.BadZipFile):
        return False


def _arrays_in(file: Path) -> Iterator[tuple[str, int]]:
    def described(stream: IO[bytes]) -> tuple[str, int]:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
        return dtype.kind, len(shape)

    with file.open("rb") as stream:
        if stream.peek(2)[:2] != b"PK":
            yield described(stream)
            return
        with zipfile.ZipFile(stream) as archive:
            for name in archive.namelist():
                with archive.open(name) as member:
                    yield described(member)
