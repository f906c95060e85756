"""RoboSeed's deployment score D."""

import math
from pathlib import Path
from typing import Literal, get_args

from pydantic import Field, ValidationError, model_validator

from vlaprof.common.errors import InputError
from vlaprof.common.model import Model
from vlaprof.common.validation import explain
from vlaprof.protocols.protocol_file import read_mapping

Figure = Literal["weights_gb", "peak_memory_gib", "latency_p95_ms"]
FIGURES: tuple[Figure, ...] = get_args(Figure)
LEAST_SCORED_REQUESTS = 200


class Anchors(Model):
    best: float = Field(gt=0)
    worst: float
    weight: float = Field(ge=0, le=1)

    @model_validator(mode="after")
    def _check_order(self) -> "Anchors":
        if self.worst <= self.best:
            raise ValueError("worst must be larger than best")
        return self

    def score(self, value: float) -> float:
        clipped = min(max(value, self.best), self.worst)
        return 100 * math.log(self.worst / clipped) / math.log(self.worst / self.best)


class Scoring(Model):
    version: str
    weights_gb: Anchors
    peak_memory_gib: Anchors
    latency_p95_ms: Anchors

    @model_validator(mode="after")
    def _check_weights(self) -> "Scoring":
        total = sum(self.anchors(figure).weight for figure in FIGURES)
        if not math.isclose(total, 1, abs_tol=1e-6):
            raise ValueError(f"the weights add up to {total:g}, and must add up to 1")
        return self

    def anchors(self, figure: Figure) -> Anchors:
        anchors: Anchors = getattr(self, figure)
        return anchors

    def d_score(self, values: dict[Figure, float | None]) -> float | None:
        weighted = []
        for figure in FIGURES:
            value = values[figure]
            if value is None:
                return None
            anchors = self.anchors(figure)
            weighted.append(anchors.weight * anchors.score(value))
        return math.fsum(weighted)


def load_scoring(path: Path | None = None) -> Scoring:
    path = path or Path(__file__).with_name("scoring.yaml")
    try:
        return Scoring.model_validate(read_mapping(path))
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error, Scoring.model_fields)}.") from error
