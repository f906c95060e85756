"""The weight files in a record."""

from typing import Literal

from pydantic import NonNegativeInt

from vlaprof.common.model import Model
from vlaprof.profiler.record.may_be_absent import MayBeAbsent


class WeightFile(Model):
    path: str
    bytes: NonNegativeInt
    sha256: str
    main: bool
    """Whether it belongs to the main artifact, and not to a base model or an encoder kept elsewhere."""
    is_pickle: bool = False
    elements: NonNegativeInt | None = None
    """The values in its tensors, where its format lets them be listed."""


class SkippedFile(Model):
    path: str
    reason: str
    is_an_unopened_checkpoint: bool = False
    """It was named, and a server that was watched throughout did not load it."""


class Weights(MayBeAbsent):
    basis: Literal["observed", "declared"] = "declared"
    """Whether the server was seen to open these files, or they are those that were named."""
    files: list[WeightFile] = []
    skipped: list[SkippedFile] = []

    def never_opened(self) -> list[str]:
        return [file.path for file in self.skipped if file.is_an_unopened_checkpoint]
