from pathlib import Path

from tests.records import make_record
from vlaprof.common.messages import message
from vlaprof.profiler.cli.comparison_view import show_comparison
from vlaprof.profiler.cli.views import show_outcome, show_pair
from vlaprof.profiler.compare.comparison import compare
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.spec.rules import Rules

FULL_DISK = "The cache's disk is full. Free some space, or leave out --episodes."


def ended_early(exit_code):
    fault = message("The cache's disk is full. Free some space, or leave out {--episodes}.")
    record = make_record([5] * 20, status="incomplete", fault=str(fault))
    return Ending(exit_code=exit_code, fault=fault, record=record, record_path=Path("r.json"), log_path=Path("r.log"))


def test_a_late_input_error_says_what_was_kept_and_ends_with_what_to_mend(capsys):
    show_outcome(ended_early(exit_code=2), as_json=False)
    out, err = capsys.readouterr()
    assert out.splitlines()[-2:] == ["Record: r.json", "Log: r.log"] and "disk" not in out
    assert err.splitlines() == [
        "The run stopped early. Its record keeps what was measured until then: 20 timed requests.",
        f"Error: {FULL_DISK}",
    ]


def test_a_late_input_error_of_an_ab_is_said_once(capsys):
    ending = ended_early(exit_code=2)
    show_pair(ending.changed(baseline=ending), as_json=False, markdown=False)
    assert capsys.readouterr().err.splitlines() == [
        "The run stopped early. Its records keep what was measured until then.",
        f"Error: {FULL_DISK}",
    ]


def test_a_fault_of_the_policy_points_to_its_log(capsys):
    show_outcome(ended_early(exit_code=3), as_json=False)
    assert capsys.readouterr().err.endswith(f"20 timed requests.\nError: {FULL_DISK} Log: r.log\n")


def test_a_comparison_cannot_send_control_characters_to_the_terminal(capsys):
    old = make_record([5] * 200)
    new = make_record([5] * 200, policy=old.policy.changed(options={"size\x1b[2J": "1"}))
    show_comparison(compare(old, new, Rules()), as_json=False, markdown=False)
    out = capsys.readouterr().out
    assert "\x1b" not in out and r"size\x1b[2J" in out
