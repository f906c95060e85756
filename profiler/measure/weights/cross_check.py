"""Whether the files that were counted are the weights that run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from vlaprof.profiler.measure.weights.accounting import (
    Claims,
    Use,
    account_for,
    held_shapes,
    plain_shape,
    unexplained_elements,
)
from vlaprof.profiler.measure.weights.content import Content, content_of
from vlaprof.profiler.measure.weights.files import size_bytes, total_bytes
from vlaprof.profiler.measure.weights.selection import LARGE_BYTES, Selection, puts_w_in_doubt
from vlaprof.profiler.measure.weights.shards import whole_model
from vlaprof.profiler.measure.weights.stored import Shape, StoredTensors, design_of, elements_in
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.reasons import Reason, because
from vlaprof.protocols.control import HeldTensors

# About 1 MiB in fp32.
_MANY_ELEMENTS = 2**18
# Fewer parameters than this are a normaliser's, or a scale's.
_FEWEST_PARAMETERS_OF_A_MODEL = 2**12
# A normaliser's statistics stay below this share of the weights, even if they are for each pixel.
_SHARE_OF_STATISTICS = 0.05
# Twice the size of a float64.
_MOST_BYTES_OF_A_PICKLED_WEIGHT = 16


def cross_check(
    selection: Selection, stored: Mapping[Path, StoredTensors], held: HeldTensors | None, claims: Claims
) -> Selection:
    """`stored` has the counted files whose tensors can be listed. `held` is None if the server cannot be asked."""
    held = held or HeldTensors(hides_some=True)
    selection = _without_optimizer_files(selection, stored)
    stored = _still_counted(stored, selection)
    uses = account_for(stored, held, claims)
    doubt = _doubt_about_arrays(selection, uses, claims)
    is_model_in_sight = _is_model_in_sight(held, uses)
    if is_model_in_sight:
        selection = _without_unused_files(selection, uses, claims)
    if not held.hides_some and _has_loaded_modules(held, uses):
        selection = _checked_for_data(selection, stored, held, uses, claims)
    selection = _checked_for_copies(selection, _still_counted(stored, selection), uses, claims)
    stored = _still_counted(stored, selection)
    doubt = doubt or _doubt_about_training_state(selection, stored)
    if is_model_in_sight:
        doubt = doubt or _doubt_about_unheld(selection, stored, uses) or _doubt_about_unstored(selection, stored, held)
    return replace(selection, absent_reason=selection.absent_reason or doubt)


def has_a_torch_model(held: HeldTensors) -> bool:
    return elements_in(held_shapes(held, "parameter").elements()) >= _MANY_ELEMENTS


def _is_model_in_sight(held: HeldTensors, uses: Mapping[Path, Use]) -> bool:
    """False where the weights went into a runtime whose tensors cannot be listed."""
    if held.hides_some:
        return False
    return has_a_torch_model(held) or sum(use.held for use in uses.values()) >= _MANY_ELEMENTS


def _has_loaded_modules(held: HeldTensors, uses: Mapping[Path, Use]) -> bool:
    """False of a NumPy policy, and of a torch policy that is functions of a dict of tensors."""
    parameters = elements_in(held_shapes(held, "parameter").elements())
    loaded = sum(use.in_modules for use in uses.values())
    return min(parameters, loaded) >= _FEWEST_PARAMETERS_OF_A_MODEL


def _still_counted(stored: Mapping[Path, StoredTensors], selection: Selection) -> dict[Path, StoredTensors]:
    return {file: tensors for file, tensors in stored.items() if file in selection.counted}


def _without_optimizer_files(selection: Selection, stored: Mapping[Path, StoredTensors]) -> Selection:
    files = [file for file, tensors in stored.items() if tensors.is_only_an_optimizer]
    rest = selection.skipping(files, "opened, but only an optimizer's state")
    if total_bytes(rest.counted) < total_bytes(files) / 100:
        return selection
    return rest


def _checked_for_data(
    selection: Selection,
    stored: Mapping[Path, StoredTensors],
    held: HeldTensors,
    uses: Mapping[Path, Use],
    claims: Claims,
) -> Selection:
    """Beside a model of torch modules, what went into no module may be demonstrations or a replay buffer."""
    whole_files = []
    parts_of_files: dict[Path, int] = {}
    most_pickled_bytes = unexplained_elements(stored, held) * _MOST_BYTES_OF_A_PICKLED_WEIGHT
    for file in selection.counted:
        if file not in stored:
            if content_of(file) == Content.DATA and size_bytes(file) > most_pickled_bytes:
                whole_files.append(file)
        elif uses[file].is_outside_modules:
            whole_files.append(file)
        else:
            parts_of_files[file] = size_bytes(file) * uses[file].only_kept // max(stored[file].elements, 1)

    unclear = [file for file in whole_files if file not in claims.listed and file not in claims.named]
    if _is_more_than_statistics(total_bytes(unclear), selection):
        if not claims.policy_lists_weights or any(file in claims.main for file in unclear):
            largest = max(unclear, key=size_bytes)
            return selection.doubted(because(Absence.FILE_WENT_INTO_NO_MODULE, file=str(largest)))
        selection = selection.skipping(unclear, "opened, but neither listed nor in any of the policy's modules")
    if _is_more_than_statistics(sum(parts_of_files.values()), selection):
        largest = max(parts_of_files, key=lambda file: parts_of_files[file])
        share = parts_of_files[largest] / size_bytes(largest)
        return selection.doubted(because(Absence.PART_WENT_INTO_NO_MODULE, file=str(largest), share=share))
    return selection


def _is_more_than_statistics(unclear_bytes: int, selection: Selection) -> bool:
    return unclear_bytes >= max(LARGE_BYTES, _SHARE_OF_STATISTICS * total_bytes(selection.counted))


def _checked_for_copies(
    selection: Selection, stored: Mapping[Path, StoredTensors], uses: Mapping[Path, Use], claims: Claims
) -> Selection:
    """A model and its EMA may both be held, and nothing that is held shows which of them runs."""
    for copies in _files_of_one_design(stored):
        unlisted = [file for file in copies if file not in claims.listed]
        if not unlisted or all(file in claims.named for file in copies):
            continue
        if len(unlisted) < len(copies) and not any(file in claims.main for file in unlisted):
            selection = selection.skipping(unlisted, "not listed, and has the same shapes as a file that is")
            continue
        held_copies = [file for file in copies if uses[file].held > 0]
        if len(held_copies) < 2 or not _matters(selection, copies[0], share=1):
            continue
        # Two encoders of one design are alike too, but they are not the whole checkpoint.
        main = [file for file in selection.counted if file in claims.main] or selection.counted
        if total_bytes(file for file in main if file in copies) >= 0.99 * total_bytes(main):
            reason = because(Absence.FILES_ARE_COPIES_OF_A_MODEL, file=str(held_copies[0]), other=str(held_copies[1]))
            selection = selection.doubted(reason)
    return selection


def _files_of_one_design(stored: Mapping[Path, StoredTensors]) -> list[list[Path]]:
    """Groups of files with the same shapes. The shards of one model may be alike, and are left out."""
    by_design: dict[tuple[Shape, ...], list[Path]] = {}
    for file, tensors in stored.items():
        by_design.setdefault(design_of(tensors.shapes), []).append(file)
    groups = [files for files in by_design.values() if len(files) > 1]
    return [files for files in groups if not set(files) <= set(whole_model(files[0]))]


def _without_unused_files(selection: Selection, uses: Mapping[Path, Use], claims: Claims) -> Selection:
    if not any(file in claims.main for file in selection.counted):
        return selection
    for file, use in uses.items():
        if file in claims.main or not use.is_unused:
            continue
        if use.unheld_twins > use.unheld / 2:
            selection = selection.skipping([file], "opened, but the checkpoint has the tensors that the policy holds")
        elif claims.policy_lists_weights:
            selection = selection.skipping([file], "opened, but neither listed nor held by the policy")
    return selection


def _doubt_about_arrays(selection: Selection, uses: Mapping[Path, Use], claims: Claims) -> Reason | None:
    """A NumPy file that nobody named is weights if it went into a torch module, or if there is nothing else."""
    if len(selection.counted) == 1:
        return None
    unclear = [file for file in claims.unnamed_arrays if file not in uses or uses[file].in_modules == 0]
    if not puts_w_in_doubt(total_bytes(unclear), total_bytes(selection.counted)):
        return None
    largest = max(unclear, key=size_bytes)
    return because(Absence.READ_AN_UNKNOWN_FILE, file=str(largest), size_mb=size_bytes(largest) / 1e6)


def _matters(selection: Selection, file: Path, share: float) -> bool:
    return puts_w_in_doubt(round(share * size_bytes(file)), total_bytes(selection.counted))


def _doubt_about_training_state(selection: Selection, stored: Mapping[Path, StoredTensors]) -> Reason | None:
    for file, tensors in stored.items():
        share = tensors.optimizer_elements / max(tensors.elements, 1)
        if _matters(selection, file, share):
            return because(Absence.HOLDS_OPTIMIZER_STATE, file=str(file), share=share)
        if _matters(selection, file, 1 - 1 / tensors.model_copies):
            return because(Absence.HOLDS_COPIES_OF_A_MODEL, file=str(file), copies=tensors.model_copies)
    return None


def _doubt_about_unheld(
    selection: Selection, stored: Mapping[Path, StoredTensors], uses: Mapping[Path, Use]
) -> Reason | None:
    unheld_bytes = {file: size_bytes(file) * uses[file].unheld // max(stored[file].elements, 1) for file in stored}
    if not puts_w_in_doubt(sum(unheld_bytes.values()), total_bytes(selection.counted)):
        return None
    file = max(stored, key=lambda file: unheld_bytes[file])
    if uses[file].is_unused:
        return because(Absence.OPENED_BUT_NOT_HELD, file=str(file))
    return because(Absence.STORES_MORE_THAN_IS_HELD, file=str(file), stored=stored[file].elements, held=uses[file].held)


def _doubt_about_unstored(
    selection: Selection, stored: Mapping[Path, StoredTensors], held: HeldTensors
) -> Reason | None:
    if len(stored) < len(set(selection.counted)) or any(tensors.has_integers for tensors in stored.values()):
        return None
    stored_shapes = [plain_shape(shape) for tensors in stored.values() for shape in tensors.shapes]
    parameters = held_shapes(held, "parameter")
    stored_elements = elements_in(stored_shapes)
    held_elements = elements_in(parameters.elements())
    # A parameter with the shape of a stored tensor may be a copy of it, such as one in another precision.
    known_shapes = set(stored_shapes)
    unstored = elements_in(shape for shape in parameters.elements() if shape not in known_shapes)
    if min(unstored, held_elements - stored_elements) < max(_MANY_ELEMENTS, stored_elements / 100):
        return None
    return because(Absence.HOLDS_MORE_THAN_IS_STORED, held=held_elements, stored=stored_elements)
