"""The commands that read records."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vlaprof.common.errors import CheckError
from vlaprof.profiler.cli import options
from vlaprof.profiler.report import terminal

if TYPE_CHECKING:
    from vlaprof.control_loop.result import LoopResult
    from vlaprof.profiler.record.record import Record
    from vlaprof.profiler.record.signatures import Signers


def show(
    records: options.RecordPaths,
    signers: options.Signers = None,
    markdown: options.Markdown = False,
    as_json: options.Json = False,
) -> None:
    """Verify records, and print their results. It also opens a control loop's recording."""
    from vlaprof.control_loop import result as loop_result
    from vlaprof.profiler.cli.loop_view import show_loop
    from vlaprof.profiler.cli.record_view import render_record
    from vlaprof.profiler.cli.verification_view import show_signature
    from vlaprof.profiler.compare.labels import labels
    from vlaprof.profiler.record.record import to_json
    from vlaprof.profiler.record.signatures import check_record
    from vlaprof.profiler.report.markdown import results_markdown

    options.require_one_format(json=as_json, markdown=markdown)
    allowed = _read_signers(signers)
    verified, loops = _read(records)
    if markdown:
        print(results_markdown(verified, loops, allowed))
    elif as_json:
        documents = [*map(to_json, verified), *map(loop_result.as_json, loops)]
        print(documents[0] if len(documents) == 1 else f"[{', '.join(documents)}]")
        if allowed:
            for record in verified:
                show_signature(check_record(record, allowed), prefix=f"{record.name}: ", stderr=True)
    else:
        for number, (record, label) in enumerate(zip(verified, labels(verified), strict=True)):
            if number > 0:
                print()
            terminal.show(render_record(record, label=label))
            if allowed or record.signature is not None:
                print()
                show_signature(check_record(record, allowed))
        for number, loop in enumerate(loops, start=len(verified)):
            if number > 0:
                print()
            show_loop(loop)


def _read(paths: list[Path]) -> "tuple[list[Record], list[LoopResult]]":
    from vlaprof.profiler.record.loop_files import is_a_loop, read_loop
    from vlaprof.profiler.record.store import read_record

    records = [read_record(path) for path in paths if not is_a_loop(path)]
    return records, [read_loop(path) for path in paths if is_a_loop(path)]


def _read_signers(path: Path | None) -> "Signers | None":
    from vlaprof.profiler.record.signatures import Signers

    return Signers.read(path) if path else None


def sign(
    records: options.RecordPaths,
    key: Annotated[
        Path, typer.Option(metavar="FILE", help="An SSH key, or the .pub file of a key that ssh-agent holds.")
    ],
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite a signature by another key.")] = False,
    as_json: options.Json = False,
) -> None:
    """Sign records with an SSH key. Each signature is written beside its record, as RECORD.sig."""
    from vlaprof.profiler.cli.verification_view import show_signing
    from vlaprof.profiler.record.signing import SigningKey, sign_files

    signing_key = SigningKey.open(key)
    show_signing(sign_files(records, signing_key, replace), signing_key, as_json)


def verify(
    record: options.RecordPath,
    signers: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also demand a signature by a key in this OpenSSH allowed-signers file."),
    ] = None,
    checkpoint: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Also demand that these weights were measured. Repeat it for a base model."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check that a record's figures follow from its raw readings, who signed it, and which weights it measured."""
    from vlaprof.profiler.cli.verification_view import Verification, show_verification, verification_json
    from vlaprof.profiler.measure.weights.matching import match_checkpoint
    from vlaprof.profiler.record.signatures import check_record
    from vlaprof.profiler.record.store import read_record

    allowed = _read_signers(signers)
    consistent = read_record(record)
    verification = Verification(
        path=record,
        record=consistent,
        signature=check_record(consistent, allowed),
        demands_a_signer=allowed is not None,
        checkpoint=match_checkpoint(consistent, checkpoint) if checkpoint else None,
    )
    if as_json:
        print(verification_json(verification))
    else:
        show_verification(verification)
    if verification.failures():
        raise typer.Exit(CheckError.exit_code)


def report(
    records: options.RecordPaths,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An .html or .md file to write (report.html by default).")
    ] = None,
    signers: options.Signers = None,
    markdown: options.Markdown = False,
) -> None:
    """Verify records, and write one HTML file that opens offline, or a table in Markdown."""
    from vlaprof.profiler.report.html import render_report, write_page
    from vlaprof.profiler.report.markdown import results_markdown

    allowed = _read_signers(signers)
    verified, loops = _read(records)
    if markdown and out is None:
        print(results_markdown(verified, loops, allowed))
        return
    out = out or Path("report.html")
    if markdown or out.suffix.lower() == ".md":
        write_page(out, lambda: f"{results_markdown(verified, loops, allowed)}\n", suffixes=(".md",))
    else:
        write_page(out, lambda: render_report(verified, loops, allowed))
    terminal.say(f"Report: {out}")


def schema() -> None:
    """Print the JSON Schema of a record."""
    from vlaprof.profiler.record.record import json_schema

    print(json.dumps(json_schema(), indent=1))
