"""Turns the name that a user gives a checkpoint into a folder or file on this machine."""

import re
from collections.abc import Sequence
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.common.folders import expand_home

_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")
_NEVER_LOADED = ["*training_state/*", "*train_state/*", "*.mp4", "*.gif", "*tfevents*"]
# A name that ends in one of these is a mistyped path, though it may have the form of a Hugging Face id.
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")


def locate(name: str, not_needed: Sequence[str] = ()) -> Path:
    """A path as it was named, or the download of a Hugging Face id with an optional @REVISION."""
    if not name.strip():
        raise InputError("A checkpoint's name is empty. Is a shell variable unset?")
    path = expand_home(name)
    if path.exists():
        return path.absolute()
    if path.is_symlink():
        raise InputError(f"{path} is a broken link. Restore what it points to.")
    if name.startswith("gs://"):
        cached = f"~/.cache/openpi/{name.removeprefix('gs://')}"
        raise InputError(f"Download {name} first, and name the local folder. openpi keeps it at {cached}.")
    hub_id = _HUB_ID.fullmatch(name)
    if not hub_id or path.suffix in _FILE_SUFFIXES:
        raise InputError(f"'{name}' does not exist, and is not a Hugging Face id of the form OWNER/NAME.")
    return _download(hub_id["repo"], hub_id["revision"] or "main", [*_NEVER_LOADED, *not_needed])


def locate_lerobot(name: str) -> Path:
    """The folder that LeRobot loads, given that of a training run, of one of its steps, or of a hub cache."""
    # A repository's training steps are downloaded only if it has no policy at its top level.
    path = current_revision(locate(name, not_needed=["checkpoints/*"]))
    is_local = expand_home(name).exists()
    if not is_local and not (path / "config.json").exists():
        path = locate(name)
    if not path.is_dir() or (path / "config.json").exists():
        return path
    return _only_training_step(path) or path


def _only_training_step(run: Path) -> Path | None:
    """The policy of the run's one saved step. Refuses a run that has several."""
    parent = run / "checkpoints" if (run / "checkpoints").is_dir() else run
    found = [*parent.glob("pretrained_model"), *sorted(parent.glob("*/pretrained_model"))]
    # `last` is a link to one of the steps, so it counts only if there is nothing else.
    steps = [step for step in found if not step.parent.is_symlink()] or found
    if len(steps) > 1:
        names = listed([step.parent.name for step in steps])
        raise InputError(f"{parent} holds {len(steps)} checkpoints: {names}. Name one, such as {steps[-1].parent}.")
    return steps[0] if steps else None


def current_revision(folder: Path, revision: str = "main") -> Path:
    """The revision's snapshot, given a model's folder in a Hugging Face cache. Any other path is returned as it is."""
    reference = folder / "refs" / revision
    snapshots = folder / "snapshots"
    if reference.is_file() and snapshots.is_dir():
        revision = reference.read_text().strip()
    elif (folder / "blobs").is_dir() and revision == "main":
        cached = list(snapshots.glob("*"))
        if len(cached) == 1:
            return cached[0]
    snapshot = snapshots / revision
    return snapshot if snapshot.is_dir() else folder


def listed(names: Sequence[str]) -> str:
    """The names with commas between them. The middle of a long list is left out."""
    if len(names) > 12:
        names = [*names[:6], "...", *names[-5:]]
    return ", ".join(names)


def _download(repo: str, revision: str, ignored: list[str]) -> Path:
    import huggingface_hub
    from huggingface_hub import constants

    try:
        return Path(huggingface_hub.snapshot_download(repo, revision=revision, ignore_patterns=ignored))
    # The hub's errors have had several base classes, by release and HTTP library.
    except Exception as error:
        # The hub refuses a snapshot that lacks any file, and a loader fetches only those that it needs.
        cache = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
        snapshot = current_revision(cache, revision)
        if snapshot != cache:
            return snapshot
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"'{repo}' is not a path here, and Hugging Face did not supply it ({type(error).__name__}: {cause}). "
            "Check the name; a private or gated model needs `hf auth login`."
        ) from error
