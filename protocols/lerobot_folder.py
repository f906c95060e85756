"""What a LeRobot checkpoint's folder holds. The profiler and the server must agree on it, and neither needs LeRobot."""

from pathlib import Path

from vlaprof.common.json_files import read_json_object


def folder_of(path: Path) -> Path:
    """A checkpoint may be named by its folder, or by one of its two main files."""
    return path.parent if path.name in ("config.json", "model.safetensors") else path


def is_a_policy(path: Path) -> bool:
    """An encoder from Transformers has a config.json too, but without these keys."""
    return {"type", "input_features"} <= read_json_object(folder_of(path) / "config.json").keys()


def is_an_adapter(path: Path) -> bool:
    folder = folder_of(path)
    return (folder / "adapter_config.json").exists() and not (folder / "model.safetensors").exists()


def base_of(adapter: Path) -> str:
    """The folder or Hugging Face id that the adapter was trained on. Empty if it does not say."""
    config = read_json_object(folder_of(adapter) / "adapter_config.json")
    return str(config.get("base_model_name_or_path") or "")
