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
from vlaprof.profiler.measure.weights.content import Content, content_of, onnx_data
from vlaprof.profiler.measure.weights.declared import files_in
from vlaprof.profiler.measure.weights.files import FileId, identity, sha256, version
from vlaprof.profiler.measure.weights.selection import LARGE_BYTES, Selection, puts_w_in_doubt
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.reasons import Reason, because
from vlaprof.profiler.record.schema import SourceFile

_SOFTWARE = re.compile(
    r"^/(etc|lib\w*|usr/(local/)?(lib\w*|share|cuda[^/]*)|var/cache)/|/lib/python3[.\d]*/|-packages/"
)
_DOWNLOADED_MODELS = re.compile(r"/models--[^/]+/(snapshots|blobs)/|/hub/checkpoints/")
# What compilers keep between runs is code, whatever its format.
_COMPILER_CACHES = re.compile(
    r"/(torchinductor_[^/]*|torch_compile_cache|\.triton|\.nv|jit_[^/]*-cache$|vlaprof-exports/)"
)
# A GPU's driver keeps kernels, firmware and shaders in `.bin` files. A container may mount it under another folder.
_DRIVER_FILES = re.compile(
    r"/(usr/lib/wsl|usr/share/nvidia|lib/firmware|\.cache/nvidia/GLCache)/|/(nvcubins|nvoptix)\.bin$"
)
_CODE_SUFFIXES = (".py", ".sh")
_CONFIG_SUFFIXES = (".json", ".yaml", ".yml", ".toml")
_LARGEST_CONFIG_BYTES = 2**20
_SYSTEM_FOLDERS = ("/bin/", "/dev/", "/run/", "/usr/bin/", "/var/lib/", "/var/run/")
_BYTECODE = re.compile(r"/__pycache__/[^/.]+\.[\w-]+\.pyc$")
_OWN_FOLDERS = [
    Path(vlaprof.__file__).with_name(part).resolve() for part in ("__init__.py", "common", "protocols", "servers")
]


@dataclass(frozen=True)
class LoadedWeights:
    selection: Selection
    includes_a_named_file: bool = False
    written_by_server: frozenset[Path] = frozenset()
    """Counted files outside the checkpoints that may only be converted copies of the others."""
    unnamed_arrays: frozenset[Path] = frozenset()
    """Counted NumPy files outside any model's folder, which may only be data."""


@dataclass(frozen=True)
class _Location:
    path: Path
    checkpoint: Path | None
    """The named checkpoint that the file is a part of."""

    def is_named_by_itself(self) -> bool:
        return self.checkpoint is not None and self.checkpoint.is_file()


@dataclass(frozen=True)
class _Candidate:
    """An opened file that may hold weights."""

    path: Path
    size_bytes: int
    content: Content
    is_in_a_checkpoint: bool
    is_new: bool
    """Whether it was written after the server started."""
    is_unchanged: bool
    """Whether it is still as it was when the server opened it."""

    @property
    def is_in_a_model(self) -> bool:
        return self.is_in_a_checkpoint or is_downloaded(self.path)


@dataclass(frozen=True)
class _SortedCandidates:
    weights: list[_Candidate]
    small: list[_Candidate]
    """A model's smallest files of no known format, which hold examples or statistics."""
    unclear: list[_Candidate]


def find_loaded(opened: Sequence[OpenedFile], checkpoints: Sequence[Path], policy_lists_weights: bool) -> LoadedWeights:
    """If the policy lists its weights, a doubtful file that is not on the list is taken to be something else."""
    if not opened:
        return LoadedWeights(Selection())
    named_files = _files_of(checkpoints)
    candidates = _find_candidates(opened, named_files, checkpoints)
    found = _sort_candidates(candidates, policy_lists_weights)

    skipped = {file.path: "opened, but small and in no format of weights" for file in found.small}
    doubt = None if policy_lists_weights else _doubt_about_unclear_files(found)
    if doubt is None:
        skipped |= {file.path: "opened, but not known to be weights" for file in found.unclear}
    skipped |= dict.fromkeys(_never_opened(named_files, candidates), "never opened by the server")

    selection = Selection(
        counted=sorted(file.path for file in found.weights if file.is_unchanged),
        skipped=skipped,
        absent_reason=_doubt_about_changed_files(found.weights, policy_lists_weights) or doubt,
    )
    return LoadedWeights(
        selection,
        includes_a_named_file=any(file.is_in_a_checkpoint for file in found.weights),
        written_by_server=frozenset(file.path for file in found.weights if file.is_new and not file.is_in_a_model),
        unnamed_arrays=frozenset(
            file.path for file in found.weights if file.content == Content.ARRAYS and not file.is_in_a_model
        ),
    )


def _files_of(checkpoints: Sequence[Path]) -> dict[FileId, _Location]:
    named_files = {}
    # A file that was named by itself comes last, and so wins over the folder that it is in.
    for checkpoint in sorted(checkpoints, key=Path.is_file):
        for file in files_in(checkpoint):
            if file.is_file():
                named_files[identity(file.stat())] = _Location(file, checkpoint)
    return named_files


def _find_candidates(
    opened: Sequence[OpenedFile], named_files: dict[FileId, _Location], checkpoints: Sequence[Path]
) -> list[_Candidate]:
    candidates = []
    for file in opened:
        # Thousands of modules are opened, and locating each would take longer than importing them did.
        if is_code(file.path) and ".." not in file.path.parts and identity(file.status) not in named_files:
            continue
        location = _locate(file, named_files, checkpoints)
        if is_code(location.path) and not location.is_named_by_itself():
            continue
        candidate = _examine(file, location)
        if candidate.content != Content.OTHER and not _is_scratch(candidate):
            candidates.append(candidate)
    return candidates


def _locate(file: OpenedFile, named_files: dict[FileId, _Location], checkpoints: Sequence[Path]) -> _Location:
    named = named_files.get(identity(file.status), _Location(file.path, checkpoint=None))
    path = named.path
    if ".." in path.parts:
        path = path.parent.resolve() / path.name
    if named.is_named_by_itself():
        return _Location(path, named.checkpoint)
    checkpoint = named.checkpoint or _checkpoint_around(path, checkpoints)
    # The folder that was named may have the policy's whole environment in it.
    if checkpoint and _is_software(path) and not _is_software(f"{checkpoint}/"):
        return _Location(path, checkpoint=None)
    return _Location(path, checkpoint)


def _checkpoint_around(path: Path, checkpoints: Sequence[Path]) -> Path | None:
    for checkpoint in checkpoints:
        if path.is_relative_to(checkpoint) or path.is_relative_to(checkpoint.resolve()):
            return checkpoint
    return None


def _examine(file: OpenedFile, location: _Location) -> _Candidate:
    path = location.path
    content = None
    is_unchanged = False
    with suppress(OSError):
        is_unchanged = version(path.stat()) == version(file.status)
        if is_unchanged:
            content = content_of(path)
    if content is None:
        # If the file has changed or gone, only its name and the head that was kept can say what it held.
        content = content_of(path, head=file.new_head or b"\0")
    return _Candidate(
        path=path,
        size_bytes=file.status.st_size,
        content=Content.WEIGHTS if location.is_named_by_itself() else content,
        is_in_a_checkpoint=location.checkpoint is not None,
        is_new=file.new_head is not None,
        is_unchanged=is_unchanged,
    )


def _is_scratch(file: _Candidate) -> bool:
    """Whether it is a working file of the server's. A model's file that the server downloaded is not."""
    if not file.is_new or file.content == Content.WEIGHTS:
        return False
    return not (file.is_unchanged and file.is_in_a_model)


def _sort_candidates(candidates: list[_Candidate], policy_lists_weights: bool) -> _SortedCandidates:
    onnx_data_files: set[Path] = set()
    for file in candidates:
        if file.content == Content.WEIGHTS:
            onnx_data_files.update(onnx_data(file.path))
    weights = []
    unknown_format = []
    unclear = []
    for file in candidates:
        if file.path in onnx_data_files or _is_weights(file, policy_lists_weights):
            weights.append(file)
        elif file.is_in_a_model and file.content == Content.UNKNOWN:
            unknown_format.append(file)
        elif _may_be_weights(file):
            unclear.append(file)
    # A model's files of no known format count, from the largest down, until the rest are under 1% of the weights.
    unknown_format.sort(key=lambda file: file.size_bytes)
    while _total_bytes(unknown_format) > _total_bytes(weights) / 100:
        weights.append(unknown_format.pop())
    return _SortedCandidates(weights=weights, small=unknown_format, unclear=unclear)


def _is_weights(file: _Candidate, policy_lists_weights: bool) -> bool:
    if file.is_in_a_model:
        return file.content in (Content.WEIGHTS, Content.ARRAYS, Content.DATA)
    is_large = file.size_bytes >= LARGE_BYTES
    if _is_software(file.path):
        return is_large and file.content == Content.WEIGHTS
    if file.content == Content.ARRAYS:
        return is_large and not policy_lists_weights
    return file.content == Content.WEIGHTS


def _may_be_weights(file: _Candidate) -> bool:
    if file.content == Content.LIBRARY:
        return file.is_in_a_checkpoint
    if _is_software(file.path):
        return file.size_bytes >= LARGE_BYTES and file.content != Content.UNKNOWN
    return True


def _doubt_about_unclear_files(found: _SortedCandidates) -> Reason | None:
    unclear_bytes = _total_bytes(found.unclear)
    if not puts_w_in_doubt(unclear_bytes, _total_bytes(found.weights)):
        return None
    largest = str(max(found.unclear, key=lambda file: file.size_bytes).path)
    size_mb = unclear_bytes / 1e6
    if len(found.unclear) == 1:
        return because(Absence.READ_AN_UNKNOWN_FILE, file=largest, size_mb=size_mb)
    return because(Absence.READ_UNKNOWN_FILES, file=largest, other_files=len(found.unclear) - 1, size_mb=size_mb)


def _doubt_about_changed_files(weights: list[_Candidate], policy_lists_weights: bool) -> Reason | None:
    for file in reversed(weights):
        is_a_working_copy = policy_lists_weights and file.is_new and not file.is_in_a_checkpoint
        if not file.is_unchanged and not is_a_working_copy:
            return because(Absence.WEIGHTS_CHANGED_AFTER_OPENING, file=str(file.path))
    return None


def _never_opened(named_files: dict[FileId, _Location], candidates: list[_Candidate]) -> list[Path]:
    """The checkpoints' files that may hold weights, and that the server did not open."""
    opened = {file.path for file in candidates}
    paths = [named.path for named in named_files.values()]
    return [path for path in paths if path not in opened and content_of(path) != Content.OTHER]


def _total_bytes(files: Sequence[_Candidate]) -> int:
    return sum(file.size_bytes for file in files)


def _is_software(path: Path | str) -> bool:
    return _SOFTWARE.search(str(path)) is not None


def is_downloaded(path: Path) -> bool:
    return _DOWNLOADED_MODELS.search(str(path)) is not None


def is_code(path: Path) -> bool:
    if path.suffix in (".py", ".pyc"):
        return True
    return any(pattern.search(str(path)) for pattern in (_COMPILER_CACHES, _DRIVER_FILES))


def find_source_files(opened: Sequence[Path], started_ns: int) -> list[SourceFile]:
    """The policy's own code and configs. Code that was written after the server started gets no hash."""
    paths = {_source_of(path) for path in opened if ".." in path.parts or not _is_software(path)}
    found = []
    for path in sorted(paths):
        with suppress(OSError):
            if not _is_policy_source(path):
                continue
            if path.stat().st_ctime_ns < started_ns:
                found.append(SourceFile(path=str(path), sha256=sha256(path)))
            # A newer config is left out, since the server may have written it itself.
            elif path.suffix in _CODE_SUFFIXES:
                found.append(SourceFile(path=str(path), sha256=None))
    return found


def _source_of(path: Path) -> Path:
    """Python opens only the bytecode of a module that has not changed, so that stands for the module's source."""
    if _BYTECODE.search(str(path)):
        path = Path(source_from_cache(path))
    return Path(os.path.normpath(path))


def _may_be_a_config(path: Path) -> bool:
    """Any small file can steer a policy. Hidden ones are left out, since that is where logins are kept."""
    if str(path).startswith(_SYSTEM_FOLDERS) or any(part.startswith(".") for part in path.parts):
        return False
    return path.stat().st_size <= _LARGEST_CONFIG_BYTES


def _is_policy_source(path: Path) -> bool:
    if path.suffix not in _CODE_SUFFIXES + _CONFIG_SUFFIXES and not _may_be_a_config(path):
        return False
    if _is_software(path) or _COMPILER_CACHES.search(str(path)):
        return False
    real_path = path.resolve()
    return not any(real_path.is_relative_to(folder) for folder in _OWN_FOLDERS)
