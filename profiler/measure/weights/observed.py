"""Which of the files that a server opened are its weights, and which its source."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import source_from_cache
from pathlib import Path

import vlaprof
from vlaprof.profiler.measure.processes.file_watch import OpenedFile
from vlaprof.profiler.measure.weights.declared import Selection, files_in, matters
from vlaprof.profiler.measure.weights.files import Content, content_of, identity, onnx_data, sha256, version
from vlaprof.profiler.record.schema import SourceFile

_SOFTWARE = re.compile(
    r"^/(etc|lib\w*|usr/(local/)?(lib\w*|share|cuda[^/]*)|var/cache)/|/lib/python3[.\d]*/|-packages/"
)
_DOWNLOADED_MODELS = re.compile(r"/models--[^/]+/(snapshots|blobs)/|/hub/checkpoints/")
# What compilers keep between runs is code, whatever its format.
_COMPILER_CACHES = re.compile(r"/(torchinductor_[^/]*|torch_compile_cache|\.triton|\.nv|jit_[^/]*-cache$)")
_SOURCE_SUFFIXES = (".py", ".sh", ".json", ".yaml", ".yml", ".toml")
_BYTECODE = re.compile(r"/__pycache__/[^/.]+\.[\w-]+\.pyc$")
_OWN_FOLDERS = [
    Path(vlaprof.__file__).with_name(part).resolve() for part in ("__init__.py", "common", "protocols", "servers")
]
_ADVICE = 'If that is weights, add its folder with --checkpoint. If not, list the weights in describe()["weights"].'


@dataclass(frozen=True)
class _Seen:
    path: Path
    size_bytes: int
    content: Content
    named_by: Path | None
    """The checkpoint that it is a part of."""
    is_new: bool
    is_unchanged: bool


@dataclass
class Loaded(Selection):
    includes_a_named_file: bool = False
    written_by_server: frozenset[Path] = frozenset()
    """Counted files outside the checkpoints that may only be converted copies of the others."""


def find_loaded(opened: Sequence[OpenedFile], checkpoints: Sequence[Path], policy_lists_weights: bool) -> Loaded:
    """A policy that lists its weights settles every doubt about a file that is not on the list."""
    parts = {checkpoint: files_in(checkpoint) for checkpoint in checkpoints}
    # A file that was named by itself comes last, and so wins over the folder that it is in.
    known = {
        identity(file.stat()): (file, checkpoint)
        for checkpoint in sorted(checkpoints, key=Path.is_file)
        for file in parts[checkpoint]
        if file.is_file()
    }
    seen = [each for file in opened if (each := _look_at(file, known, checkpoints))]
    graph_data = {data for file in seen if file.content == Content.WEIGHTS for data in onnx_data(file.path)}
    counted, small, unclear = [], [], []
    for file in seen:
        is_unlisted_data = policy_lists_weights and file.content == Content.ARRAYS and not _is_in_a_model(file)
        if file.path in graph_data or (_is_weights(file) and not is_unlisted_data):
            counted.append(file)
        elif _is_in_a_model(file) and file.content == Content.UNKNOWN:
            small.append(file)
        elif _may_be_weights(file):
            unclear.append(file)
    # A model's files of no known format are weights, but for the smallest, which hold examples or statistics.
    small.sort(key=lambda file: file.size_bytes)
    while _total(small) > _total(counted) / 100:
        counted.append(small.pop())
    loaded = Loaded(
        counted=sorted(file.path for file in counted if file.is_unchanged),
        skipped={file.path: "opened, but small and in no format of weights" for file in small},
        includes_a_named_file=any(file.named_by for file in counted),
        written_by_server=frozenset(file.path for file in counted if file.is_new and not _is_in_a_model(file)),
    )
    if policy_lists_weights or not matters(_total(unclear), _total(counted)):
        loaded.skipped |= {file.path: "opened, but not known to be weights" for file in unclear}
    else:
        largest = max(unclear, key=lambda file: file.size_bytes)
        more = f" and {len(unclear) - 1} other files" * (len(unclear) > 1)
        loaded.absent = (
            f"The server read {largest.path}{more}, {_total(unclear) / 1e6:,.1f} MB of unknown use. {_ADVICE}"
        )
    for file in counted:
        if not file.is_unchanged and not (policy_lists_weights and file.is_new and not file.named_by):
            loaded.absent = (
                f"{file.path} was changed or deleted after the server had opened it. Measure weights that stay as "
                'they are. If it was only a working copy, list the real ones in describe()["weights"].'
            )
    used = {file.path for file in seen}
    for path, _ in known.values():
        if path not in used and content_of(path) != Content.OTHER:
            loaded.skipped[path] = "never opened by the server"
    return loaded


def find_source_files(opened: Sequence[Path], started_ns: int) -> list[SourceFile]:
    """The policy's own code and configs. Python reads only the bytecode of a module that has not changed."""
    paths = {Path(source_from_cache(path)) if _BYTECODE.search(str(path)) else path for path in opened}
    found = []
    for path in sorted({Path(os.path.normpath(path)) for path in paths if path.suffix in _SOURCE_SUFFIXES}):
        with suppress(OSError):
            is_ours = any(path.resolve().is_relative_to(part) for part in _OWN_FOLDERS)
            if is_ours or _SOFTWARE.search(str(path)) or _COMPILER_CACHES.search(str(path)):
                continue
            # A config that the server writes itself is no source of it.
            if (is_older := path.stat().st_ctime_ns < started_ns) or path.suffix in (".py", ".sh"):
                found.append(SourceFile(path=str(path), sha256=sha256(path) if is_older else None))
    return found


def _look_at(
    file: OpenedFile, known: dict[tuple[int, int], tuple[Path, Path]], checkpoints: Sequence[Path]
) -> _Seen | None:
    """None for a file that cannot be weights."""
    path, named_by = known.get(identity(file.status), (file.path, None))
    if ".." in path.parts:
        path = path.parent.resolve() / path.name
    if not (named_by and named_by.is_file()):
        if path.suffix in (".py", ".pyc") or _COMPILER_CACHES.search(str(path)):
            return None
        named_by = named_by or next((each for each in checkpoints if _is_inside(path, each)), None)
        # The folder that was named may have the policy's whole environment in it.
        if named_by and _SOFTWARE.search(str(path)) and not _SOFTWARE.search(f"{named_by}/"):
            named_by = None
    is_unchanged, content = False, content_of(path, file.new_head or b"\0")
    with suppress(OSError):
        if is_unchanged := version(path.stat()) == version(file.status):
            content = content_of(path)
    if named_by and named_by.is_file():
        content = Content.WEIGHTS
    seen = _Seen(path, file.status.st_size, content, named_by, file.new_head is not None, is_unchanged)
    is_scratch = seen.is_new and content != Content.WEIGHTS and not (is_unchanged and _is_in_a_model(seen))
    return None if content == Content.OTHER or is_scratch else seen


def _is_inside(path: Path, checkpoint: Path) -> bool:
    return path.is_relative_to(checkpoint) or path.is_relative_to(checkpoint.resolve())


def _is_in_a_model(file: _Seen) -> bool:
    return bool(file.named_by or _DOWNLOADED_MODELS.search(str(file.path)))


def _is_weights(file: _Seen) -> bool:
    if _is_in_a_model(file):
        return file.content in (Content.WEIGHTS, Content.ARRAYS, Content.DATA)
    is_large = matters(file.size_bytes, 0)
    if _SOFTWARE.search(str(file.path)):
        return is_large and file.content == Content.WEIGHTS
    return file.content == Content.WEIGHTS or (is_large and file.content == Content.ARRAYS)


def _may_be_weights(file: _Seen) -> bool:
    if file.content == Content.LIBRARY:
        return file.named_by is not None
    if _SOFTWARE.search(str(file.path)):
        return matters(file.size_bytes, 0) and file.content != Content.UNKNOWN
    return True


def _total(files: Sequence[_Seen]) -> int:
    return sum(file.size_bytes for file in files)
