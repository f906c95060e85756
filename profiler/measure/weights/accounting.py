"""What became of each weight file's tensors in the policy. Elements are compared, since a dtype may be cast."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from vlaprof.profiler.measure.weights.stored import Shape, StoredTensors, elements_in
from vlaprof.protocols.control import HeldTensors

_BITS_OF_A_PACKED_WEIGHT = 4


@dataclass(frozen=True)
class Claims:
    """What the user and the policy have said about the files."""

    main: Collection[Path]
    """Those that the policy lists, or else those of the first checkpoint."""
    unnamed_arrays: Collection[Path]
    """NumPy files outside any checkpoint, which hold data as often as weights."""
    listed: Collection[Path]
    """Those that the policy lists one by one. Listing a folder says nothing of a file in it."""
    named: Collection[Path]
    """Those that are a checkpoint by themselves."""
    policy_lists_weights: bool


@dataclass(frozen=True)
class Use:
    """What became of one file's elements."""

    in_modules: int
    elsewhere: int
    """In tensors or arrays that belong to no module."""
    unheld: int
    unheld_twins: int
    """Of the unheld, those with the shape of a tensor that another stored tensor accounts for."""
    only_kept: int
    """Of those held elsewhere, the ones that cannot also have gone into a module."""
    unchanged_in_modules: int
    """Of those in modules, the ones that were not fused, split or quantised."""

    @property
    def held(self) -> int:
        return self.in_modules + self.elsewhere

    @property
    def is_unused(self) -> bool:
        return self.held < self.unheld / 100

    @property
    def is_outside_modules(self) -> bool:
        return self.unchanged_in_modules < self.only_kept / 100 and self.only_kept > self.elsewhere / 2


def plain_shape(shape: Shape) -> Shape:
    """A loader may transpose a tensor, or squeeze it."""
    return tuple(sorted(size for size in shape if size != 1))


def held_shapes(held: HeldTensors, *roles: str) -> Counter[Shape]:
    shapes: Counter[Shape] = Counter()
    for tensor in held.tensors:
        if tensor.role in roles and tensor.integer_bits is None:
            shapes[plain_shape(tensor.shape)] += tensor.count
    return shapes


def account_for(stored: Mapping[Path, StoredTensors], held: HeldTensors, claims: Claims) -> dict[Path, Use]:
    """Each held tensor accounts for one stored tensor. The main files have the first choice."""
    free = held_shapes(held, "parameter", "buffer")
    module_shapes = set(free)
    tied = held_shapes(held, "tied")
    # One with a module's shape is a copy, as when the policy keeps the dict that it loaded.
    loose = Counter({shape: count for shape, count in held_shapes(held, "loose").items() if shape not in module_shapes})
    left_by_file = {}
    matched = {}
    for file in sorted(stored, key=lambda file: (file not in claims.main, -stored[file].elements)):
        left = Counter(map(plain_shape, stored[file].shapes))
        in_modules = left & free
        free -= in_modules
        # A file may store a tied tensor under each of its names.
        in_modules += (left - in_modules) & Counter({shape: tied[shape] for shape in in_modules})
        left -= in_modules
        in_modules += _merged_factors(left, module_shapes)
        left_by_file[file] = Counter(map(plain_shape, stored[file].shapes)) - in_modules
        matched[file] = elements_in(in_modules.elements())

    # What is still free may be stored tensors that were fused, split or quantised.
    room = elements_in(free.elements()) + _room_in_integers(held)
    unexplained = unexplained_elements(stored, held)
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
        kept = elements_in(elsewhere.elements())
        uses[file] = Use(
            in_modules=matched[file] + reshaped,
            elsewhere=kept,
            unheld=unheld,
            unheld_twins=min(twins, unheld),
            only_kept=max(0, kept - min(reshaped, unexplained)),
            unchanged_in_modules=matched[file],
        )
    return uses


def unexplained_elements(stored: Mapping[Path, StoredTensors], held: HeldTensors) -> int:
    """How many weights the modules may have that are neither stored as they are, nor copies of what is."""
    stored_shapes = {plain_shape(shape) for tensors in stored.values() for shape in tensors.shapes}
    parameters = held_shapes(held, "parameter").elements()
    return elements_in(shape for shape in parameters if shape not in stored_shapes) + _room_in_integers(held)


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
            if is_a_pair and plain_shape((width, height)) in module_shapes:
                factors[rank, width] = left[rank, width]
    return factors
