"""The commands that help to choose among models and settings."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from vlaprof.common.errors import CheckError, InputError
from vlaprof.common.messages import as_key
from vlaprof.profiler.cli import options, setting_flags
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.report import terminal

_OUTPUT = "Output"


def _pick(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text, rich_help_panel="Which records")


def _screen(metavar: str, help_text: str, check: Callable[[float | None], float | None] | None = None) -> Any:
    panel = "Screening (exit 1 if no model is left)"
    return typer.Option(metavar=metavar, help=help_text, callback=check, rich_help_panel=panel)


def sweep(
    file: Annotated[Path, typer.Argument(metavar="FILE.yaml", help="Settings, and under `matrix` lists of them.")],
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Measure on this Ray cluster.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the records and the report go (records/ beside the file by default)."),
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Measure every combination, even one that is unchanged.")
    ] = False,
    keep_busy: Annotated[
        bool, typer.Option("--keep-busy", help="Keep results that were measured while the machine was busy.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Measure every combination of some settings. Run again, it measures only what is missing or changed."""
    from contextlib import closing

    from vlaprof.profiler.record.store import keep
    from vlaprof.profiler.sweep import table, words
    from vlaprof.profiler.sweep.findings import Findings
    from vlaprof.profiler.sweep.page import render_page
    from vlaprof.profiler.sweep.running import run_sweep
    from vlaprof.profiler.sweep.sweep_file import read_sweep
    from vlaprof.profiler.sweep.textfiles import write_textfiles

    try:
        plan = read_sweep(file, out)
        with closing(terminal.ProgressLine()) as line:
            outcomes = run_sweep(plan, ray, Progress(line), again=again, keep_busy=keep_busy)
    except InputError as error:
        # The user wrote the settings as keys of a file, and not as flags.
        raise InputError(error.message.spelled(as_key)) from error
    except KeyboardInterrupt:
        terminal.say("Interrupted. Run it again to measure what is missing.", stderr=True)
        raise
    findings = Findings.of(plan, outcomes)
    if as_json:
        print(findings.model_dump_json(indent=1))
    else:
        choice, *caveats = words.choice(findings)
        terminal.say(choice, "bold")
        for caveat in caveats:
            terminal.show(terminal.plain(caveat))
        terminal.say("")
        terminal.show_rows(table.rows(findings))
        terminal.say("")
        for remark in words.remarks(findings):
            terminal.show(terminal.plain(remark))
    page = render_page(plan, outcomes, findings).encode(errors="xmlcharrefreplace")
    page_path, problem = keep(plan.out / f"{plan.name}.html", page, "report")
    terminal.say(problem or f"Report: {page_path}", stderr=as_json)
    write_textfiles(plan, outcomes)
    raise typer.Exit(findings.exit_code())


def success(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="CSV or JSON Lines tables, or results of lerobot-eval or vla-eval."),
    ],
    criterion: Annotated[
        Path | None,
        typer.Option(metavar="FILE.yaml", help="Judge success by this file's conditions, from a row for each step."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Give success rates, with their intervals, from the results of episodes."""
    from vlaprof.profiler.success import words
    from vlaprof.profiler.success.rates import judge_files

    found = judge_files(files, criterion)
    if as_json:
        print(found.model_dump_json(indent=1))
        return
    for sentence in words.sentences(found):
        terminal.show(terminal.plain(sentence))
    for rows in words.tables(found):
        terminal.say("")
        terminal.show_rows(rows)


def scorecard(
    units: Annotated[
        Path, typer.Argument(metavar="UNITS", help="A CSV table of models, or RoboSeed's assessment.json.")
    ],
    records: Annotated[
        Path | None, _pick("DIR", "Take each model's D from the record here that is named as its id.")
    ] = None,
    device: Annotated[
        str | None, _pick("NAME", "Only records from a device with this in its name, such as H100.")
    ] = None,
    precision: Annotated[str | None, _pick("NAME", "Only records at this precision, such as bf16 or unstated.")] = None,
    memory_basis: Annotated[str | None, _pick("released|held", "Only records whose M has this basis.")] = None,
    profile: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Weigh the total as balanced, training or deployment, or as your own NAME=P,T,D,V,R.",
        ),
    ] = None,
    interface: Annotated[str | None, _screen("NAME", "Keep the models with this interface, such as language.")] = None,
    max_h200_hours: Annotated[
        float | None, _screen("HOURS", "Keep those that train within this time on H200.", options.positive)
    ] = None,
    min_p: Annotated[
        float | None, _screen("SCORE", "Keep those whose success rate P is at least this.", options.score)
    ] = None,
    max_p95_ms: Annotated[
        float | None, _screen("MS", "Keep those whose p95 latency is at most this.", options.positive)
    ] = None,
    max_memory_gib: Annotated[
        float | None, _screen("GIB", "Keep those that load and run in this much memory.", options.positive)
    ] = None,
    min_d: Annotated[
        float | None, _screen("SCORE", "Keep those whose deployment score D is at least this.", options.score)
    ] = None,
    scoring: setting_flags.Scoring = None,
    as_json: options.Json = False,
    markdown: options.Markdown = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.", rich_help_panel=_OUTPUT)] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write a page with plots.", rich_help_panel=_OUTPUT)
    ] = None,
) -> None:
    """Score models on RoboSeed's five dimensions, and list what is still unmeasured."""
    from dataclasses import replace

    from vlaprof.profiler.cli.scorecard_view import print_scorecard, scorecard_markdown
    from vlaprof.profiler.record.scoring import load_scoring
    from vlaprof.profiler.scorecard.card import Screen, make_scorecard, with_profiles
    from vlaprof.profiler.scorecard.deployment import Pick
    from vlaprof.profiler.scorecard.export import to_csv
    from vlaprof.profiler.scorecard.reading import read_table

    options.require_one_format(json=as_json, markdown=markdown, csv=as_csv)
    table = with_profiles(read_table(units), profile or [])
    if scoring:
        table = replace(table, scoring=load_scoring(scoring))
    screen = Screen(interface, max_h200_hours, min_p, max_p95_ms, max_memory_gib, min_d)
    card = make_scorecard(table, records, Pick(device, precision, memory_basis), screen)
    if html:
        from vlaprof.profiler.report.html import write_page
        from vlaprof.profiler.scorecard.page import to_html

        write_page(html, lambda: to_html(card))
    if as_csv:
        print(to_csv(card), end="")
    elif as_json:
        print(card.model_dump_json(indent=1))
    elif markdown:
        print(scorecard_markdown(card))
    else:
        print_scorecard(card)
    if html:
        terminal.say(f"Page: {html}", stderr=True)
    if not card.units:
        raise typer.Exit(CheckError.exit_code)
