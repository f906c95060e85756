"""The weight files in a record."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from vlaprof.common.model import Model
from vlaprof.profiler.record.may_be_absent import MayBeAbsent

MOST_TRAINING_STEPS = 10**12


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


class SavedStep(Model):
    step: int = Field(ge=0, le=MOST_TRAINING_STEPS)
    source: str
    """Where in the checkpoint it was read."""


class Weights(MayBeAbsent):
    basis: Literal["observed", "declared"] = "declared"
    """Whether the server was seen to open these files, or they are those that were named."""
    files: list[WeightFile] = []
    skipped: list[SkippedFile] = []
    saved_step: SavedStep | None = None
    """The training step in the main checkpoint's own metadata."""
    link_target: str | None = None
    """Where the main weights really were, if their path went through a link."""

    def never_opened(self) -> list[str]:
        return [file.path for file in self.skipped if file.is_an_unopened_checkpoint]
