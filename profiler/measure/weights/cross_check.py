"""Whether the files that were counted are the weights that run. Elements are compared, since a dtype may be cast."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from vlaprof.profiler.measure.weights.files import size_bytes, total_bytes
from vlaprof.profiler.measure.weights.selection import Selection, puts_w_in_doubt
from vlaprof.profiler.measure.weights.stored import Shape, StoredTensors, elements_in
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.reasons import Reason, because
from vlaprof.protocols.control import HeldTensors

# About 1 MiB in fp32.
_MANY_ELEMENTS = 2**18
_BITS_OF_A_PACKED_WEIGHT = 4


@dataclass(frozen=True)
class Claims:
    """What the user and the policy have said about the files."""

    main: Collection[Path]
    """Those that the policy lists, or else those of the first checkpoint."""
    unnamed_arrays: Collection[Path]
    """NumPy files outside any checkpoint, which hold data as often as weights."""
    policy_lists_weights: bool


@dataclass(frozen=True)
class _Use:
    """What became of one file's elements."""

    in_modules: int
    elsewhere: int
    """In tensors or arrays that belong to no module."""
    unheld: int
    unheld_twins: int
    """Of the unheld, those with the shape of a tensor that another stored tensor accounts for."""

    @property
    def held(self) -> int:
        return self.in_modules + self.elsewhere

    @property
    def is_unused(self) -> bool:
        return self.held < self.unheld / 100


def cross_check(
    selection: Selection, stored: Mapping[Path, StoredTensors], held: HeldTensors | None, claims: Claims
) -> Selection:
    """`stored` has the counted files whose tensors can be listed. `held` is None if the server cannot be asked."""
    held = held or HeldTensors(hides_some=True)
    uses = _account_for(stored, held, claims)
    doubt = _doubt_about_arrays(selection, uses, claims)
    is_model_in_sight = _is_model_in_sight(held, uses)
    if is_model_in_sight:
        selection = _without_unused_files(selection, uses, claims)
    stored = {file: tensors for file, tensors in stored.items() if file in selection.counted}
    doubt = doubt or _doubt_about_training_state(selection, stored)
    if is_model_in_sight:
        doubt = doubt or _doubt_about_unheld(selection, stored, uses) or _doubt_about_unstored(selection, stored, held)
    return replace(selection, absent_reason=selection.absent_reason or doubt)


def has_a_torch_model(held: HeldTensors) -> bool:
    return elements_in(_shapes(held, "parameter").elements()) >= _MANY_ELEMENTS


def _is_model_in_sight(held: HeldTensors, uses: Mapping[Path, _Use]) -> bool:
    """False where the weights went into a runtime whose tensors cannot be listed."""
    if held.hides_some:
        return False
    return has_a_torch_model(held) or sum(use.held for use in uses.values()) >= _MANY_ELEMENTS


def _plain(shape: Shape) -> Shape:
    """A loader may transpose a tensor, or squeeze it."""
    return tuple(sorted(size for size in shape if size != 1))


def _shapes(held: HeldTensors, *roles: str) -> Counter[Shape]:
    shapes: Counter[Shape] = Counter()
    for tensor in held.tensors:
        if tensor.role in roles and tensor.integer_bits is None:
            shapes[_plain(tensor.shape)] += tensor.count
    return shapes


def _account_for(stored: Mapping[Path, StoredTensors], held: HeldTensors, claims: Claims) -> dict[Path, _Use]:
    """Each held tensor accounts for one stored tensor. The main files have the first choice."""
    free = _shapes(held, "parameter", "buffer")
    module_shapes = set(free)
    tied = _shapes(held, "tied")
    # One with a module's shape is a copy, as when the policy keeps the dict that it loaded.
    loose = Counter({shape: count for shape, count in _shapes(held, "loose").items() if shape not in module_shapes})
    left_by_file = {}
    matched = {}
    for file in sorted(stored, key=lambda file: (file not in claims.main, -stored[file].elements)):
        left = Counter(map(_plain, stored[file].shapes))
        in_modules = left & free
        free -= in_modules
        # A file may store a tied tensor under each of its names.
        in_modules += (left - in_modules) & Counter({shape: tied[shape] for shape in in_modules})
        left -= in_modules
        in_modules += _merged_factors(left, module_shapes)
        left_by_file[file] = Counter(map(_plain, stored[file].shapes)) - in_modules
        matched[file] = elements_in(in_modules.elements())

    # What is still free may be stored tensors that were fused, split or quantised.
    room = elements_in(free.elements()) + _room_in_integers(held)
    uses = {}
    for file, left in left_by_file.items():
        reshaped = 0
        if file not in claims.unnamed_arrays:
            reshaped = min(room, elements_in(left.elements()))
        room -= reshaped
        elsewhere = left & loose
        loose -= elsewhere
        unheld = max(0, elements_in((left - elsewhere).elements()) - reshaped)
        twins = elements_in(shape for shape in left.elements() if shape in module_shapes)
        uses[file] = _Use(matched[file] + reshaped, elements_in(elsewhere.elements()), unheld, min(twins, unheld))
    return uses


def _room_in_integers(held: HeldTensors) -> int:
    room = 0
    for tensor in held.tensors:
        if tensor.integer_bits and tensor.role != "tied":
            room += tensor.count * math.prod(tensor.shape) * tensor.integer_bits // _BITS_OF_A_PACKED_WEIGHT
    return room


def _merged_factors(left: Counter[Shape], module_shapes: set[Shape]) -> Counter[Shape]:
    """The pairs of thin matrices whose product has the shape of a layer, as those of a merged LoRA do."""
    thin = [shape for shape in left if len(shape) == 2 and shape[0] < shape[1] and shape not in module_shapes]
    factors: Counter[Shape] = Counter()
    for rank, width in thin:
        for other_rank, height in thin:
            is_a_pair = rank == other_rank and (width != height or left[rank, width] > 1)
            if is_a_pair and _plain((width, height)) in module_shapes:
                factors[rank, width] = left[rank, width]
    return factors


def _without_unused_files(selection: Selection, uses: Mapping[Path, _Use], claims: Claims) -> Selection:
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


def _doubt_about_arrays(selection: Selection, uses: Mapping[Path, _Use], claims: Claims) -> Reason | None:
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
    selection: Selection, stored: Mapping[Path, StoredTensors], uses: Mapping[Path, _Use]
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
    stored_shapes = [_plain(shape) for tensors in stored.values() for shape in tensors.shapes]
    parameters = _shapes(held, "parameter")
    stored_elements = elements_in(stored_shapes)
    held_elements = elements_in(parameters.elements())
    # A parameter with the shape of a stored tensor may be a copy of it, such as one in another precision.
    known_shapes = set(stored_shapes)
    unstored = elements_in(shape for shape in parameters.elements() if shape not in known_shapes)
    if min(unstored, held_elements - stored_elements) < max(_MANY_ELEMENTS, stored_elements / 100):
        return None
    return because(Absence.HOLDS_MORE_THAN_IS_STORED, held=held_elements, stored=stored_elements)
