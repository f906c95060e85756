"""Checks that the files which were counted are the weights."""

from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.checks.outcome import Outcome, passed, skipped
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.reasons import all_of, because
from vlaprof.profiler.record.schema import Evidence


def weight_files(evidence: Evidence) -> Outcome:
    weights = evidence.weights
    if weights.never_opened():
        reasons = [because(Absence.CHECKPOINT_NEVER_OPENED, checkpoint=path) for path in weights.never_opened()]
        return Outcome("warn", all_of(reasons))
    if not weights.files:
        return skipped(Finding.NO_WEIGHT_FILES)
    pickles = [file for file in weights.files if file.is_pickle and file.elements is None]
    if not pickles:
        return passed(Finding.WEIGHT_FILES_COUNTED, counted=len(weights.files), skipped=len(weights.skipped))
    reasons = [because(Finding.WEIGHTS_ARE_A_PICKLE, file=pickles[0].path.rpartition("/")[2])]
    if len(pickles) > 1:
        reasons.append(because(Finding.MORE_PICKLES, count=len(pickles) - 1))
    return Outcome("warn", all_of(reasons))
