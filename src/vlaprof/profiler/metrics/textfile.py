"""One result as a file for node_exporter's textfile collector."""

import tempfile
from pathlib import Path

from prometheus_client import CollectorRegistry, write_to_textfile

from vlaprof.profiler.metrics.results import ResultCollector
from vlaprof.profiler.record.schema import Record
from vlaprof.profiler.report.digest import Digest
from vlaprof.protocols.errors import InputError


def check_writable(file: Path) -> None:
    if file.suffix != ".prom" or file.is_dir():
        raise InputError(f"--prometheus-file is {file}. node_exporter reads only files that end in .prom.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=file.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write to the folder {file.parent}: {error.strerror}.") from error


def write(file: Path, record: Record) -> None:
    """An incomplete run leaves the last complete result in place, whose timestamp then shows its age."""
    if record.status == "complete":
        registry = CollectorRegistry()
        registry.register(ResultCollector([Digest.of(record)]))
        write_to_textfile(str(file), registry)
