"""TF32, which makes float32 faster and less exact on a GPU. LeRobot's releases differ in whether a robot gets it."""

import ast
from pathlib import Path

import lerobot
import torch

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message


def apply(asked: str | None) -> None:
    """Does what the installed release's rollout does, unless the user has asked otherwise."""
    allowed = _default_of_the_rollout() if asked is None else _parse(asked)
    if allowed is not None:
        torch.backends.cuda.matmul.allow_tf32 = allowed
        torch.backends.cudnn.allow_tf32 = allowed


def is_on_for_matmul() -> bool:
    """Ask after loading, since some policies turn it on themselves when they compile."""
    matmul = torch.backends.cuda.matmul
    # From torch 2.9 the older getter raises once a policy has used the newer setter.
    precision = getattr(matmul, "fp32_precision", None)
    if precision is None:
        return bool(matmul.allow_tf32)
    return bool(precision == "tf32")


def _parse(asked: str) -> bool:
    if asked.lower() not in ("true", "false"):
        raise InputError(message("{--option} tf32 is '{value}'. Choose true or false.", value=asked))
    return asked.lower() == "true"


def _default_of_the_rollout() -> bool | None:
    """None if it leaves torch's defaults alone, as releases up to 0.6.1 do.

    The source is read and not imported, since the rollout needs packages for robots that would count in M.
    """
    try:
        source = Path(lerobot.__file__).with_name("rollout").joinpath("configs.py").read_bytes()
    except FileNotFoundError:
        return None
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.AnnAssign(target=ast.Name(id="tf32"), value=ast.Constant(value=bool(default))):
                return default
    return None
