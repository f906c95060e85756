"""The tensors in a weight file, going by its headers alone."""

import json
import math
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vlaprof.profiler.measure.weights.content import array_headers, is_numpy, is_safetensors, is_torch, read_head
from vlaprof.profiler.measure.weights.pickle_outline import Node, SavedTensor, read_outline, walk

Shape = tuple[int, ...]

_MOST_HEADER_BYTES = 100_000_000
# Before its zip format, torch wrote a magic number, a version and the system's properties ahead of the object.
_PICKLES_BEFORE_THE_OBJECT = 3
_UNREADABLE = (
    OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, RuntimeError, zlib.error, zipfile.BadZipFile,
)  # fmt: skip


@dataclass(frozen=True)
class StoredTensors:
    shapes: list[Shape]
    has_integers: bool = False
    """Whether a large share is integers, each of which may pack several weights."""
    optimizer_elements: int = 0
    model_copies: int = 1
    """How many models with the same shapes make up the file, as a model and its EMA do."""
    numbers: dict[str, int] = field(default_factory=dict)
    """The whole numbers that were saved beside the tensors, such as `global_step`."""

    @property
    def elements(self) -> int:
        return elements_in(self.shapes)

    @property
    def is_only_an_optimizer(self) -> bool:
        return self.optimizer_elements > 0.999 * self.elements


def elements_in(shapes: Iterable[Shape]) -> int:
    return sum(math.prod(shape) for shape in shapes)


def design_of(shapes: Iterable[Shape]) -> tuple[Shape, ...]:
    """What the copies of a model have in common. An average keeps a count of its steps, which the model lacks."""
    return tuple(sorted(shape for shape in shapes if math.prod(shape) > 1))


def stored_tensors(file: Path) -> StoredTensors | None:
    """None for a format whose tensors cannot be listed, such as ONNX or TorchScript."""
    try:
        head = read_head(file)
        if is_safetensors(head):
            return _in_safetensors(file)
        if is_numpy(head):
            return _of([(shape, dtype.kind in "iu") for shape, dtype in array_headers(file)])
        if is_torch(head):
            return _in_torch_file(file, is_zip=head.startswith(b"PK"))
    except _UNREADABLE:
        pass
    return None


def saved_numbers(file: Path) -> dict[str, int]:
    """Those of a file that `torch.save` wrote, with or without tensors."""
    try:
        is_zip = read_head(file).startswith(b"PK")
        return _numbers_in(_outline_of_zip(file) if is_zip else _outline_of_old_format(file))
    except _UNREADABLE:
        return {}


def _numbers_in(outline: Any) -> dict[str, int]:
    if not isinstance(outline, Node):
        return {}
    return {key: value for key, value in outline.entries.items() if isinstance(key, str) and type(value) is int}


def _of(tensors: list[tuple[Shape, bool]], optimizer_elements: int = 0, model_copies: int = 1) -> StoredTensors:
    """Each tensor is its shape, and whether it holds integers."""
    shapes = [shape for shape, _ in tensors]
    integers = elements_in(shape for shape, is_integer in tensors if is_integer)
    return StoredTensors(shapes, integers > elements_in(shapes) / 100, optimizer_elements, model_copies)


def _in_safetensors(file: Path) -> StoredTensors:
    with file.open("rb") as stream:
        header_bytes = int.from_bytes(stream.read(8), "little")
        header = json.loads(stream.read(min(header_bytes, _MOST_HEADER_BYTES)))
    metadata = header.pop("__metadata__", None) or {}
    shapes = {name: tuple(map(int, entry["shape"])) for name, entry in header.items()}
    stored = _of(
        [(shapes[name], entry["dtype"][0] in "IU") for name, entry in header.items()],
        model_copies=_model_copies(_top_level_models(shapes), elements_in(shapes.values())),
    )
    numbers = {key: int(text) for key, text in metadata.items() if text.isdecimal() and len(text) < 20}
    return replace(stored, numbers=numbers)


def _in_torch_file(file: Path, is_zip: bool) -> StoredTensors | None:
    outline = _outline_of_zip(file) if is_zip else _outline_of_old_format(file)
    tensors = _tensors_under(outline)
    if not tensors:
        return None
    optimizers = [node for node in _mappings_under(outline) if {"state", "param_groups"} <= node.entries.keys()]
    optimizer_elements = _storage_elements(_tensors_under(Node(parts=[node.entries["state"] for node in optimizers])))
    stored = _of(
        [(_shape_of_storage(tensor), _holds_integers(tensor)) for tensor in tensors],
        optimizer_elements,
        _copies_in_torch_file(outline, _storage_elements(tensors) - optimizer_elements),
    )
    return replace(stored, numbers=_numbers_in(outline))


def _outline_of_zip(file: Path) -> Any:
    with zipfile.ZipFile(file) as archive:
        by_name = {name.partition("/")[2]: name for name in archive.namelist()}
        if "constants.pkl" in by_name:
            return None
        with archive.open(by_name["data.pkl"]) as stream:
            return read_outline(stream)


def _outline_of_old_format(file: Path) -> Any:
    with file.open("rb") as stream:
        for _ in range(_PICKLES_BEFORE_THE_OBJECT):
            read_outline(stream)
        return read_outline(stream)


def _tensors_under(outline: Any) -> list[SavedTensor]:
    """One for each storage."""
    by_storage = {thing.storage_key: thing for thing in walk(outline) if isinstance(thing, SavedTensor)}
    return list(by_storage.values())


def _mappings_under(outline: Any, into_objects: bool = True) -> list[Node]:
    return [thing for thing in walk(outline, into_objects) if isinstance(thing, Node) and thing.entries]


def _storage_elements(tensors: list[SavedTensor]) -> int:
    return sum(tensor.storage_elements for tensor in tensors)


def _shape_of_storage(tensor: SavedTensor) -> Shape:
    """A view is saved with all of the storage that it is a part of."""
    if math.prod(tensor.shape) == tensor.storage_elements:
        return tensor.shape
    return (tensor.storage_elements,)


def _holds_integers(tensor: SavedTensor) -> bool:
    return not any(word in tensor.storage_type for word in ("Float", "Half", "Double"))


def _state_dicts(outline: Any) -> list[dict[str, SavedTensor]]:
    found = []
    for node in _mappings_under(outline, into_objects=False):
        found.append({str(name): value for name, value in node.entries.items() if isinstance(value, SavedTensor)})
    return found


def _copies_in_torch_file(outline: Any, model_elements: int) -> int:
    """A storage counts in the first state dict that has it, since two names for one model cost nothing."""
    models: list[list[Shape]] = []
    seen_keys: set[str] = set()
    for state_dict in _state_dicts(outline):
        own = {name: tensor.shape for name, tensor in state_dict.items() if tensor.storage_key not in seen_keys}
        seen_keys.update(tensor.storage_key for tensor in state_dict.values())
        models += [list(own.values()), *_top_level_models(own)]
    return _model_copies(models, model_elements)


def _top_level_models(shapes: dict[str, Shape]) -> list[list[Shape]]:
    """The parts of one state dict that are models of several layers themselves, such as `model.*` and `ema.*`."""
    by_part: dict[str, list[Shape]] = {}
    for name, shape in shapes.items():
        part, _, inner_name = name.partition(".")
        if "." in inner_name and not part[-1:].isdigit():
            by_part.setdefault(part, []).append(shape)
    return list(by_part.values())


def _model_copies(models: list[list[Shape]], model_elements: int) -> int:
    designs = Counter(design_of(shapes) for shapes in models)
    for design, copies in designs.items():
        # Two encoders of one design are alike too, but they are not the whole file.
        if copies > 1 and copies * elements_in(design) >= 0.99 * model_elements:
            return copies
    return 1
