"""From what a user names to the one folder or file that is the checkpoint."""

import re
from collections.abc import Iterable
from pathlib import Path

from vlaprof.protocols.errors import InputError

STEP_FOLDER = re.compile(r"((checkpoint|ckpt|global_step|steps?|epoch|iter)[-_=]?)?\d+", re.IGNORECASE)
_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")
_NEVER_LOADED = ["*training_state/*", "*train_state/*", "checkpoints/*", "*.mp4", "*.gif", "*tfevents*"]
_OTHER_FORMATS = [
    "*.h5",
    "*.msgpack",
    "*.ot",
    "*.onnx",
    "*pytorch_model*.bin",
    "onnx/*",
    "openvino/*",
    "original/*",
]


def locate(name: str) -> Path:
    """A path, or a Hugging Face id with an optional @REVISION."""
    if not name.strip():
        raise InputError("A checkpoint's name is empty. Is a shell variable unset?")
    path = Path(name).expanduser()
    if path.exists():
        return _descend(path.absolute())
    if path.is_symlink():
        raise InputError(f"{path} is a broken link. Restore what it points to.")
    hub_id = _HUB_ID.fullmatch(name)
    if not hub_id or path.suffix in (".safetensors", ".pt", ".pth", ".bin", ".ckpt"):
        raise InputError(f"'{name}' does not exist, and is not a Hugging Face id of the form OWNER/NAME.")
    return _descend(_download(hub_id["repo"], hub_id["revision"]))


def _download(repo: str, revision: str | None) -> Path:
    import httpx
    import huggingface_hub
    from huggingface_hub.errors import OfflineModeIsEnabled

    try:
        try:
            files = huggingface_hub.list_repo_files(repo, revision=revision)
        except (OfflineModeIsEnabled, httpx.TransportError, OSError):
            # The download below falls back on the cache, or fails with the better message.
            files = []
        has_safetensors = any(re.fullmatch(r"model(-.*)?\.safetensors", file) for file in files)
        ignored = _NEVER_LOADED + (_OTHER_FORMATS if has_safetensors else [])
        return Path(huggingface_hub.snapshot_download(repo, revision=revision, ignore_patterns=ignored))
    # The hub's errors have had several base classes, by release and HTTP library.
    except Exception as error:
        cause = str(error).strip().splitlines()[0][:200]
        raise InputError(
            f"'{repo}' is not a path here, and Hugging Face did not supply it ({type(error).__name__}: {cause}). "
            "Check the name; a private or gated model needs `hf auth login`."
        ) from error


def _descend(path: Path) -> Path:
    """Into a hub cache's revision, a training run's only step, and a LeRobot step's model."""
    if not path.is_dir():
        return path
    if (path / "snapshots").is_dir() and ((path / "blobs").is_dir() or (path / "refs").is_dir()):
        return _descend(_cached_revision(path))
    if (path / "pretrained_model").is_dir():
        return path / "pretrained_model"
    if (path / "params").is_dir() or any(_holds_a_model(path)):
        return path
    parent = path / "checkpoints" if (path / "checkpoints").is_dir() else path
    steps = [child for child in sorted(parent.iterdir()) if child.is_dir() and STEP_FOLDER.fullmatch(child.name)]
    if len(steps) > 1:
        raise several_checkpoints(parent, steps)
    return _descend(steps[0]) if steps else path


def _holds_a_model(folder: Path) -> Iterable[Path]:
    for pattern in ("*model*.safetensors*", "pytorch_model*.bin*"):
        yield from folder.glob(pattern)


def _cached_revision(repo: Path) -> Path:
    main = repo / "refs" / "main"
    snapshots = [path for path in sorted((repo / "snapshots").iterdir()) if path.is_dir()]
    if main.is_file():
        snapshots = [path for path in snapshots if path.name == main.read_text().strip()]
    if not snapshots:
        raise InputError(f"The current revision is not in the cache folder {repo}. Download it again.")
    if len(snapshots) > 1:
        raise several_checkpoints(repo / "snapshots", snapshots)
    return snapshots[0]


def several_checkpoints(folder: Path, choices: list[Path]) -> InputError:
    names = [choice.name for choice in choices]
    listed = ", ".join(names if len(names) <= 12 else [*names[:6], "...", *names[-5:]])
    return InputError(f"{folder} holds {len(names)} checkpoints: {listed}. Name one, such as {choices[-1]}.")
