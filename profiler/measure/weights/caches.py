"""Files that a runtime makes from a model and reads at its next load, such as a TensorRT engine or timing cache.

No name tells such a file from a second model. So what a server was seen to write is remembered between runs.
"""

import json
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vlaprof.profiler.measure.processes.file_watch import OpenedFile, OpenedFiles
from vlaprof.profiler.measure.weights.content import Content, content_of, has_tensor_format, is_engine, read_head
from vlaprof.profiler.measure.weights.files import FileId, cache_entry, identity, size_bytes, total_bytes, version
from vlaprof.profiler.measure.weights.observed import find_loaded, is_code, is_downloaded
from vlaprof.profiler.measure.weights.selection import Selection, puts_w_in_doubt
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.reasons import because

_FOLDER = "made-by-servers"
_CONTENTS_OF_CACHES = (Content.WEIGHTS, Content.UNKNOWN)


class Caches:
    def __init__(self) -> None:
        self._began_ns = time.time_ns()

    def set_aside(
        self, opened: OpenedFiles, named: Sequence[Path], named_ids: Collection[FileId]
    ) -> tuple[OpenedFiles, list[Path]]:
        """The opened files with each cache replaced by what it was made from, and those caches."""
        named_alone = {identity(path.stat()) for path in named if path.is_file()}
        made = _made_now(opened, named_alone)
        made_paths = {path.resolve() for path in made}
        files = [file for file in opened.files if not made or file.path.resolve() not in made_paths]
        if made:
            originals = find_loaded(files, named, policy_lists_weights=True).selection.counted
            if not originals:
                return opened, []
            for path in made:
                _remember(path, originals)

        kept = {identity(file.status): file for file in files}
        for file in files:
            if identity(file.status) in named_alone or is_code(file.path):
                continue
            sources = _sources_of(file.path)
            source_ids = {identity(source.status) for source in sources}
            is_of_this_model = file.status.st_ctime_ns > self._began_ns or any(
                source_id in kept or source_id in named_ids for source_id in source_ids
            )
            if sources and is_of_this_model:
                made.append(file.path)
                kept.pop(identity(file.status), None)
                for source in sources:
                    kept.setdefault(identity(source.status), source)
        return replace(opened, files=tuple(kept.values())), made


def _made_now(opened: OpenedFiles, named_alone: Collection[FileId]) -> list[Path]:
    """What the server wrote and then read may be a download, unless it is an engine, which suits only one device."""
    read_back = {version(file.status) for file in opened.files if file.new_head is not None}
    made = []
    for path in opened.written:
        with suppress(OSError):
            if is_code(path) or is_downloaded(path) or identity(path.stat()) in named_alone:
                continue
            if has_tensor_format(read_head(path)) or content_of(path) not in _CONTENTS_OF_CACHES:
                continue
            if is_engine(path) or version(path.stat()) not in read_back:
                made.append(path)
    return made


def _remember(cache: Path, originals: Sequence[Path]) -> None:
    with suppress(OSError):
        entry = cache_entry(cache, _FOLDER)
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_text(json.dumps({str(file): version(file.stat()) for file in originals}))


def _sources_of(cache: Path) -> list[OpenedFile]:
    """Empty unless a server was seen to make this very file, from weights that are still as they were."""
    try:
        if content_of(cache) not in _CONTENTS_OF_CACHES:
            return []
        versions = json.loads(cache_entry(cache, _FOLDER).read_bytes())
        sources = [OpenedFile(Path(name), Path(name).stat()) for name in versions]
    except (OSError, ValueError):
        return []
    if [list(version(source.status)) for source in sources] != list(versions.values()):
        return []
    return sources


def without_doubtful_engines(selection: Selection, named: Sequence[Path], reported: Sequence[Path]) -> Selection:
    """An engine that is loaded beside other weights may have been built from them before any server was watched."""
    engines = [file for file in selection.counted if is_engine(file)]
    others = [file for file in selection.counted if file not in engines]
    if not puts_w_in_doubt(total_bytes(others), total_bytes(engines)):
        return selection
    unnamed = [file for file in engines if not any(file.samefile(path) for path in named)]
    if not unnamed or selection.absent_reason:
        return selection
    if reported:
        unlisted = [file for file in unnamed if not any(file.is_relative_to(path) for path in reported)]
        return selection.skipping(unlisted, "an engine that the policy does not list")
    reason = because(Absence.ENGINE_MAY_BE_A_CACHE, file=str(unnamed[0]), other=str(max(others, key=size_bytes)))
    return replace(selection, absent_reason=reason)
