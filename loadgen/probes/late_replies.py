"""Finds out whether a policy computes in the background, and answers at once with an earlier result."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

import numpy as np

from vlaprof.loadgen.sender import Sender

SHORT_PAUSE_S = 0.1
USUAL_PAUSES_S = (SHORT_PAUSE_S, 0.5, 2.5)
LONG_PAUSES_S = (*USUAL_PAUSES_S, 6.0)
_LONGEST_REPEATED_PAUSE_S = 2.5
# One change in the replies counts as clearly larger than another from this ratio on.
_CLEAR_FACTOR = 8.0
# A late reply adds 1 to the score and any other takes 3, so that coarse, random actions cannot reach a verdict of late.
_PENALTY = 3
_SCORE_FOR_LATE = 8
_SCORE_TO_GIVE_UP = -6
_TRIALS_FOR_PROMPT = 2
_MOST_TRIALS = 30

Timeliness = Literal["prompt", "late", "perhaps_late", "unknown"]


class _Change(Enum):
    """When the reply changed in a trial."""

    NEVER = auto()
    WITH_THE_VIEW = auto()
    AFTER_THE_PAUSE = auto()
    ONLY_AFTER_THE_PAUSE = auto()
    UNCLEAR = auto()


@dataclass(frozen=True)
class _Trial:
    """The replies to the old view, to the new view at once, and to the new view after a pause."""

    before: np.ndarray
    at_once: np.ndarray
    after_pause: np.ndarray

    @property
    def move_over_pause(self) -> np.ndarray:
        move: np.ndarray = self.after_pause - self.at_once
        return move

    def change(self) -> _Change:
        with_view = np.linalg.norm(self.at_once - self.before)
        over_pause = np.linalg.norm(self.move_over_pause)
        if with_view == 0 and over_pause == 0:
            return _Change.NEVER
        if with_view == 0:
            return _Change.ONLY_AFTER_THE_PAUSE
        if with_view > _CLEAR_FACTOR * over_pause:
            return _Change.WITH_THE_VIEW
        if over_pause > _CLEAR_FACTOR * with_view:
            return _Change.AFTER_THE_PAUSE
        return _Change.UNCLEAR


def examine_timeliness(sender: Sender, allowed_pauses_s: tuple[float, ...], between: Callable[[], None]) -> Timeliness:
    """Each trial shows the policy a new view twice, with a pause between, and holds the state still.

    The reply of a policy that works in the background changes over the pause, and not when the view does. A reply
    that never changes proves nothing. The next of the allowed pauses is then tried.
    """
    pauses_s = list(allowed_pauses_s)
    score = 0
    prompt_trials = 0
    previous: _Trial | None = None
    last_reply = _reply_to(sender, view=True, between=between)
    for number in range(_MOST_TRIALS):
        trial = _run_trial(sender, number, last_reply, pauses_s[0], between)
        match trial.change():
            case _Change.NEVER:
                del pauses_s[0]
            case _Change.WITH_THE_VIEW:
                score -= _PENALTY
                prompt_trials += 1
            case _Change.UNCLEAR if len(pauses_s) == len(allowed_pauses_s) > 1:
                # Noise on the replies can hide that the first pause was too short.
                del pauses_s[0]
            case _Change.UNCLEAR:
                score -= _PENALTY
            case _Change.ONLY_AFTER_THE_PAUSE if pauses_s[0] > _LONGEST_REPEATED_PAUSE_S:
                # The reply stood still through the shorter pauses. A proof would take minutes.
                return "perhaps_late"
            case _Change.ONLY_AFTER_THE_PAUSE:
                score += 1
            case _Change.AFTER_THE_PAUSE if previous is not None:
                # The two views alternate, so a late reply moves back and forth. One that drifts with time does not.
                moved_back = trial.move_over_pause @ previous.move_over_pause < 0
                score += 1 if moved_back else -_PENALTY
        if score >= _SCORE_FOR_LATE:
            return "late"
        if score <= _SCORE_TO_GIVE_UP or not pauses_s:
            break
        previous = trial
        last_reply = trial.after_pause
    return "prompt" if prompt_trials >= _TRIALS_FOR_PROMPT else "unknown"


def _run_trial(
    sender: Sender, number: int, last_reply: np.ndarray, pause_s: float, between: Callable[[], None]
) -> _Trial:
    view = number % 2 == 1
    at_once = _reply_to(sender, view, between)
    sender.clock.sleep_until(sender.clock.now_s() + pause_s)
    after_pause = _reply_to(sender, view, between)
    # Every second trial is one request longer, so that a policy which counts requests cannot keep in step.
    if view:
        after_pause = _reply_to(sender, view, between)
    return _Trial(last_reply, at_once, after_pause)


def _reply_to(sender: Sender, view: bool, between: Callable[[], None]) -> np.ndarray:
    sender.send_untimed(observation=sender.inputs.contrast(len(sender.untimed), view))
    between()
    return sender.validator.last
