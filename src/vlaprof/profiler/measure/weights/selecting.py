"""Which files of a checkpoint's folder inference loads."""

import json
import mmap
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from vlaprof.profiler.measure.weights.locating import STEP_FOLDER, several_checkpoints
from vlaprof.protocols.errors import InputError

# In the order that loaders prefer them.
FORMATS = (
    ".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".msgpack", ".h5", ".gguf", ".engine", ".plan", ".trt",
    ".onnx", ".tflite", ".ot",
)  # fmt: skip
_LAST_RESORT_FORMATS = (".npz", ".npy", ".pkl", ".pickle", ".pb")
UNKNOWN_FORMAT = "not a known format of weights"
_LEAST_LISTED_BYTES = 2**20
_MOST_FILES = 20_000
_TRAINING_STATE = re.compile(
    r"optim(izer)?s?([-_.]|$)|optim_states|(^|_)(scheduler|scaler|sampler)(_state|_\d+)?(\.|$)|rng_state|"
    r"random_states|training_args|^train(ing|er)?_state|^metadata\.pt$"
)
_COPY_FOLDER = re.compile(r"original|onnx|openvino|coreml|pytorch_model_fsdp_\d+|checkpoints|last|best")
_SHARD = re.compile(r"-(\d+)-of-(\d+)")
_VARIANT = re.compile(r"[._-](fp32|fp16|bf16|fp8|f16|f32|int8|non_ema|i?q\d\w*)$", re.IGNORECASE)
_MODEL_STEM = re.compile(r"(diffusion_)?pytorch_model|(tf|flax|rust)_model|consolidated(\.\d+)?")
_STEP_IN_NAME = re.compile(
    r"(?<![a-z])((global_)?steps?|epoch|iter|ckpt|checkpoint)[-_=]*\d+.*|(?<![a-z])(best|last|latest|final|ema)(?![a-z])"
    r"|(?<![a-z\d])\d{3,}(?![a-z\d])|^\d+$"
)
_ORBAX_MARKERS = ("_METADATA", "manifest.ocdbt", "_CHECKPOINT_METADATA")


@dataclass
class Selection:
    counted: list[Path] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)

    def skip(self, paths: list[Path], reason: str) -> None:
        self.skipped.update(dict.fromkeys(paths, reason))


def select(checkpoint: Path) -> Selection:
    selection = Selection()
    if checkpoint.name.endswith(".index.json"):
        selection.counted += _indexed_shards(checkpoint)
    elif not checkpoint.is_dir():
        selection.counted += _with_companions(checkpoint)
    else:
        _select_in(checkpoint, selection, FORMATS, {checkpoint.resolve()})
        if not selection.counted:
            _select_in(checkpoint, selection, _LAST_RESORT_FORMATS, {checkpoint.resolve()})
        if checkpoint.name == "pretrained_model" and (state := checkpoint.with_name("training_state")).is_dir():
            selection.skip([state], "training state")
    return selection


def _select_in(folder: Path, selection: Selection, formats: tuple[str, ...], visited: set[Path]) -> None:
    if not (folder / "params").is_dir() and any((folder / marker).exists() for marker in _ORBAX_MARKERS):
        selection.counted += sorted(path for path in folder.rglob("*") if not path.is_dir())
        return
    children = sorted(folder.glob("[!.]*"))
    if len(children) + len(visited) > _MOST_FILES:
        raise InputError(f"{folder} is among more than {_MOST_FILES} files. Name the checkpoint's own folder.")
    own = _select_files(folder, [child for child in children if not child.is_dir()], selection, formats)
    for file in children:
        if file.is_file() and file not in own and file.stat().st_size >= _LEAST_LISTED_BYTES:
            selection.skipped.setdefault(file, UNKNOWN_FORMAT)
    subfolders = [child for child in children if child.is_dir()]
    if own and (averaged := [child for child in subfolders if child.name.lower() in ("ema", "ema_model")]):
        raise several_checkpoints(folder, [*averaged, own[0]])
    steps = [child for child in subfolders if STEP_FOLDER.fullmatch(child.name)]
    if not own and len(steps) > 1 and any(path.suffix in formats for path in steps[0].rglob("*")):
        raise several_checkpoints(folder, steps)
    for child in subfolders:
        if reason := _reason_to_skip(child, own):
            selection.skip([child], reason)
        elif child.resolve() not in visited:
            visited.add(child.resolve())
            _select_in(child, selection, formats, visited)


def _reason_to_skip(folder: Path, beside: list[Path]) -> str | None:
    has_model = any(_model_name(path) == "model" for path in beside)
    if _TRAINING_STATE.search(folder.name):
        return "training state"
    if beside and STEP_FOLDER.fullmatch(folder.name):
        return "another training step"
    if beside and _COPY_FOLDER.fullmatch(folder.name):
        return "another copy of the model"
    if has_model and folder.name == "params":
        return "a second format; model.safetensors is loaded first"
    if has_model and (folder / "adapter_config.json").exists():
        return "an adapter, merged into the model beside it"
    return None


def _select_files(folder: Path, files: list[Path], selection: Selection, formats: tuple[str, ...]) -> list[Path]:
    copies: dict[str, dict[tuple[int, str], list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        weights = file.with_name(file.name.removesuffix(".index.json").removesuffix(".tar") or file.name)
        if weights.suffix in formats and _TRAINING_STATE.search(file.name):
            selection.skip([file], "training state")
        elif weights.suffix in formats:
            copies[_model_name(weights)][formats.index(weights.suffix), _variant(weights)].append(file)
    counted: list[Path] = []
    runs: dict[str, list[Path]] = defaultdict(list)
    for name, versions in copies.items():
        best = min(versions)
        rivals = [paths[0] for version, paths in sorted(versions.items()) if version[0] == best[0]]
        if best[1] and len(rivals) > 1:
            raise several_checkpoints(folder, rivals)
        chosen = _whole(versions[best])
        others = [path for paths in versions.values() for path in paths if path.suffix != ".json"]
        selection.skip([path for path in others if path not in chosen], f"another copy of {chosen[0].name}")
        counted += chosen
        # LeRobot numbers the steps of its processors, which are not training steps.
        runs[name if "processor" in name else _STEP_IN_NAME.sub("", name).strip("-_.")].append(chosen[0])
    if steps := next((paths for paths in runs.values() if len(paths) > 1), None):
        raise several_checkpoints(folder, steps)
    counted = list(dict.fromkeys(counted))
    for path in counted:
        selection.skipped.pop(path, None)
    selection.counted += counted
    return counted


def _model_name(file: Path) -> str:
    stem = _VARIANT.sub("", _SHARD.sub("", file.stem)).lower()
    return "model" if _MODEL_STEM.fullmatch(stem) else stem


def _variant(file: Path) -> str:
    variant = _VARIANT.search(_SHARD.sub("", file.stem))
    return variant[1] if variant else ""


def _whole(files: list[Path]) -> list[Path]:
    """One model in one format, of which a folder may still have both a sharded and a single copy."""
    if index := next((file for file in files if file.suffix == ".json"), None):
        single = index.with_name(index.name.removesuffix(".index.json"))
        # Transformers takes the single file before the index.
        return [single] if single in files else _indexed_shards(index)
    if all(file.name.startswith("consolidated.") for file in files):
        return files
    return _with_companions(max(files, key=lambda file: not file.name.startswith("consolidated")))


def _indexed_shards(index: Path) -> list[Path]:
    try:
        shards = sorted({index.parent / name for name in json.loads(index.read_bytes())["weight_map"].values()})
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read the weight_map of {index} ({error}). Download it again.") from error
    if not shards:
        raise InputError(f"{index} lists no shard. Download it again.")
    return _all_present(shards, f"{index.name} lists")


def _with_companions(file: Path) -> list[Path]:
    """A shard with its fellows, and an ONNX graph with its external data."""
    if shard := _SHARD.search(file.name):
        count = min(int(shard[2]), _MOST_FILES)
        first = 0 if file.with_name(_renumbered(file, shard, 0)).exists() else 1
        last = count - 1 if first == 0 and not file.with_name(_renumbered(file, shard, count)).exists() else count
        shards = [file.with_name(_renumbered(file, shard, number)) for number in range(first, last + 1)]
        return _all_present(shards, f"{file.name} belongs with")
    return [file, *_external_data(file)] if file.suffix == ".onnx" and file.is_file() else [file]


def _external_data(graph: Path) -> list[Path]:
    """A graph names each file that holds its tensors, under the protobuf key `location`."""
    if not graph.stat().st_size:
        return []
    with graph.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        found = re.finditer(rb"\x0a\x08location\x12([\x01-\x7f])", content)
        names = {content[match.end() : match.end() + match[1][0]].decode(errors="replace") for match in found}
    return [graph.parent / name for name in sorted(names)]


def _renumbered(file: Path, shard: re.Match[str], number: int) -> str:
    return f"{file.name[: shard.start(1)]}{number:0{len(shard[1])}d}{file.name[shard.end(1) :]}"


def _all_present(shards: list[Path], known_from: str) -> list[Path]:
    if missing := [shard for shard in shards if not shard.exists() and not shard.is_symlink()]:
        more = f", and so are {len(missing) - 1} more" if len(missing) > 1 else ""
        raise InputError(f"A shard is missing: {known_from} {missing[0]}{more}. Download the checkpoint again.")
    return shards
