"""A control loop's recording on the terminal."""

from vlaprof.control_loop.result import LoopResult
from vlaprof.profiler.report import loop_words, terminal

_WORST_SHOWN = 3


def show_loop(loop: LoopResult) -> None:
    terminal.say(str(loop), "bold" if loop_words.went_well(loop) else "bold yellow")
    terminal.say(f"{loop.name}, recorded from {loop.created}", "dim")
    for remark in loop_words.remarks(loop):
        terminal.say(remark)
    if not loop.ticks:
        return
    terminal.say("")
    terminal.show_rows(loop_words.times(loop))
    terminal.heading("The longest ticks")
    for tick in loop.worst_ticks[:_WORST_SHOWN]:
        terminal.say(loop_words.describe_tick(tick))
    terminal.say("`vlaprof report` draws them, and has a trace for Perfetto.", "dim")
