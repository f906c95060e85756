"""Reads a file of units, in either of its formats."""

import json
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes
from pydantic import ValidationError

from vlaprof.profiler.record.scoring import FIGURES, Anchors, Scoring
from vlaprof.profiler.scorecard.spreadsheet import read_spreadsheet
from vlaprof.profiler.scorecard.units import SCENES, Table, check_profile, make_units
from vlaprof.protocols.errors import InputError
from vlaprof.protocols.model import explain

MAX_FILE_BYTES = 8 * 2**20
_ANCHOR_KEYS = dict(zip(FIGURES, ("checkpoint_gb", "inference_peak_gib", "policy_p95_ms"), strict=True))
_UNIT_KEYS = {"method": "family", "gpu_hours": "h200_hours", "checkpoint_gb": "weights_gb"}
_SAME_KEYS = ("id", "label", "origin", "interface", "evaluator", "criterion", "value_flags", "evidence_flags")


def read_table(path: Path) -> Table:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MiB, the limit for a table of units.")
    decoded = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    text = str(decoded or "").lstrip("\ufeff")
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
    table = _read_assessment(text, str(path)) if is_json else read_spreadsheet(text, str(path))
    if not table.units:
        raise InputError(f"{path} has no units.")
    return table


def _read_assessment(text: str, source: str) -> Table:
    """RoboSeed's own file. Its inputs, profiles and anchors are read, and its outputs computed anew."""
    try:
        document = json.loads(text)
        rows = [(f"{source}, unit {number}", _inputs(unit)) for number, unit in enumerate(document["units"], start=1)]
        stock, anchors = Table([]), document.get("anchors", {})

        def anchored(key: str, default: Anchors) -> Anchors:
            best, worst = anchors.get(key, (default.best, default.worst))
            return Anchors(best=best, worst=worst, weight=default.weight)

        parts = {figure: anchored(key, stock.scoring.anchors(figure)) for figure, key in _ANCHOR_KEYS.items()}
        return Table(
            make_units(rows),
            {name: check_profile(name, weights) for name, weights in document.get("profiles", stock.profiles).items()},
            anchored("training_gpu_hours", stock.training),
            Scoring.model_validate({"version": f"roboseed-{document.get('policy_version', '1.1')}", **parts}),
        )
    except ValidationError as error:
        raise InputError(f"{source}, anchors: {explain(error)}.") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{source} is not RoboSeed's assessment.json ({type(error).__name__}: {error}).") from error


def _inputs(unit: dict[str, Any]) -> dict[str, Any]:
    values = {key: unit.get(key) for key in _SAME_KEYS} | {ours: unit.get(key) for key, ours in _UNIT_KEYS.items()}
    for scene in SCENES:
        counts = (unit.get("scenes") or {}).get(scene.title()) or {}
        values |= {f"{scene}_successes": counts.get("success"), f"{scene}_episodes": counts.get("episodes")}
    return {key: None if value in ("", "-", "–") else value for key, value in values.items()}
