"""Reads RoboSeed's own assessment.json. Its inputs, profiles and anchors are taken, and its scores computed anew."""

import json
from typing import Any

from pydantic import ValidationError

from vlaprof.common.errors import InputError
from vlaprof.common.validation import explain
from vlaprof.profiler.record.scoring import Anchors, Figure, Scoring
from vlaprof.profiler.scorecard.units import SCENES, Row, Table, check_profile, make_units

_ANCHOR_KEYS: dict[Figure, str] = {
    "weights_gb": "checkpoint_gb",
    "peak_memory_gib": "inference_peak_gib",
    "latency_p95_ms": "policy_p95_ms",
}
_SAME_KEYS = ("id", "label", "origin", "interface", "evaluator", "criterion", "value_flags", "evidence_flags")
_OUR_KEY_FOR = {"method": "family", "gpu_hours": "h200_hours", "checkpoint_gb": "weights_gb"}
_NOT_MEASURED = ("", "-", "–")


def read_assessment(text: str, source: str) -> Table:
    try:
        return _table_of(json.loads(text), source)
    except ValidationError as error:
        raise InputError(f"{source}, anchors: {explain(error)}.") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{source} is not RoboSeed's assessment.json ({type(error).__name__}: {error}).") from error


def _table_of(document: Any, source: str) -> Table:
    rows = [Row(f"unit {number}", _inputs(unit)) for number, unit in enumerate(document["units"], start=1)]
    defaults = Table(units=[])
    anchors = document.get("anchors", {})
    scoring: dict[str, object] = {"version": f"roboseed-{document.get('policy_version', '1.1')}"}
    for figure, key in _ANCHOR_KEYS.items():
        scoring[figure] = _read_anchors(anchors, key, defaults.scoring.anchors(figure))
    profiles = document.get("profiles", defaults.profiles)
    return Table(
        units=make_units(rows, source),
        profiles={name: check_profile(name, weights) for name, weights in profiles.items()},
        training=_read_anchors(anchors, "training_gpu_hours", defaults.training),
        scoring=Scoring.model_validate(scoring),
    )


def _read_anchors(anchors: dict[str, Any], key: str, default: Anchors) -> Anchors:
    best, worst = anchors.get(key, (default.best, default.worst))
    return Anchors(best=best, worst=worst, weight=default.weight)


def _inputs(unit: dict[str, Any]) -> dict[str, Any]:
    values = {key: unit.get(key) for key in _SAME_KEYS}
    for their_key, our_key in _OUR_KEY_FOR.items():
        values[our_key] = unit.get(their_key)
    scenes = unit.get("scenes") or {}
    for scene in SCENES:
        counts = scenes.get(scene.title()) or {}
        values[f"{scene}_successes"] = counts.get("success")
        values[f"{scene}_episodes"] = counts.get("episodes")
    return {key: value for key, value in values.items() if value not in _NOT_MEASURED}
