"""From what a user names to a folder or file on this machine."""

import re
from collections.abc import Sequence
from pathlib import Path

from vlaprof.common.errors import InputError

_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")
_NEVER_LOADED = ["*training_state/*", "*train_state/*", "*.mp4", "*.gif", "*tfevents*"]


def locate(name: str, not_needed: Sequence[str] = ()) -> Path:
    """A path as it was named, or the download of a Hugging Face id with an optional @REVISION."""
    if not name.strip():
        raise InputError("A checkpoint's name is empty. Is a shell variable unset?")
    path = Path(name).expanduser()
    if path.exists():
        return path.absolute()
    if path.is_symlink():
        raise InputError(f"{path} is a broken link. Restore what it points to.")
    if name.startswith("gs://"):
        cached = f"~/.cache/openpi/{name.removeprefix('gs://')}"
        raise InputError(f"Download {name} first, and name the local folder. openpi keeps it at {cached}.")
    hub_id = _HUB_ID.fullmatch(name)
    if not hub_id or path.suffix in (".safetensors", ".pt", ".pth", ".bin", ".ckpt"):
        raise InputError(f"'{name}' does not exist, and is not a Hugging Face id of the form OWNER/NAME.")
    return _download(hub_id["repo"], hub_id["revision"] or "main", [*_NEVER_LOADED, *not_needed])


def locate_lerobot(name: str) -> Path:
    """The folder that LeRobot loads, from that of a training run, one of its steps, or a hub cache."""
    path = current_revision(locate(name, not_needed=["checkpoints/*"]))
    if not Path(name).expanduser().exists() and not (path / "config.json").exists():
        path = locate(name)
    if not path.is_dir() or (path / "config.json").exists():
        return path
    parent = path / "checkpoints" if (path / "checkpoints").is_dir() else path
    found = [*parent.glob("pretrained_model"), *sorted(parent.glob("*/pretrained_model"))]
    # `last` is a link to one of the steps.
    steps = [step for step in found if not step.parent.is_symlink()] or found
    if len(steps) > 1:
        names = listed([step.parent.name for step in steps])
        raise InputError(f"{parent} holds {len(steps)} checkpoints: {names}. Name one, such as {steps[-1].parent}.")
    return steps[0] if steps else path


def current_revision(folder: Path, revision: str = "main") -> Path:
    """For a model's folder in a Hugging Face cache. Any other path is given back."""
    reference, snapshots = folder / "refs" / revision, folder / "snapshots"
    if reference.is_file() and snapshots.is_dir():
        revision = reference.read_text().strip()
    elif (folder / "blobs").is_dir() and revision == "main" and len(cached := list(snapshots.glob("*"))) == 1:
        return cached[0]
    return snapshots / revision if (snapshots / revision).is_dir() else folder


def listed(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 12 else [*names[:6], "...", *names[-5:]])


def _download(repo: str, revision: str, ignored: list[str]) -> Path:
    import huggingface_hub
    from huggingface_hub import constants

    try:
        return Path(huggingface_hub.snapshot_download(repo, revision=revision, ignore_patterns=ignored))
    # The hub's errors have had several base classes, by release and HTTP library.
    except Exception as error:
        # The hub refuses a snapshot that lacks any file, and a loader fetches only those that it needs.
        cache = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
        if (snapshot := current_revision(cache, revision)) != cache:
            return snapshot
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"'{repo}' is not a path here, and Hugging Face did not supply it ({type(error).__name__}: {cause}). "
            "Check the name; a private or gated model needs `hf auth login`."
        ) from error
