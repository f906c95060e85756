"""Sorts the files of an upload into records, each with its signature."""

from collections.abc import Sequence
from dataclasses import dataclass

from vlaprof.profiler.record.files import SIGNATURE_START, SIGNATURE_SUFFIX


@dataclass(frozen=True)
class UploadedFile:
    name: str
    content: bytes

    @property
    def is_a_signature(self) -> bool:
        return self.name.endswith(SIGNATURE_SUFFIX) or self.content.startswith(SIGNATURE_START)


@dataclass(frozen=True)
class SortedFiles:
    records: list[tuple[UploadedFile, bytes | None]]
    """Each with its signature."""
    stray_signatures: list[UploadedFile]


def sort_files(files: Sequence[UploadedFile]) -> SortedFiles:
    records = [file for file in files if not file.is_a_signature]
    signatures = [file for file in files if file.is_a_signature]
    # A browser may have renamed one of the two as it downloaded them.
    if len(records) == len(signatures) == 1:
        return SortedFiles([(records[0], signatures[0].content)], stray_signatures=[])
    by_name = {file.name: file.content for file in signatures}
    wanted = {record.name + SIGNATURE_SUFFIX for record in records}
    return SortedFiles(
        [(record, by_name.get(record.name + SIGNATURE_SUFFIX)) for record in records],
        stray_signatures=[file for file in signatures if file.name not in wanted],
    )
