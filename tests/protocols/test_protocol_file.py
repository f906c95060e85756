from pathlib import Path

import pytest

from vlaprof.common.errors import InputError
from vlaprof.protocols.protocol_file import load_protocol, preset_names

CLEAN = "cameras:\n  head: {height: 480, width: 640}\nstate_dim: 14\nprecision: bf16\nrequests: 200\n"


def load(content, **overrides):
    Path("p.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_protocol("p.yaml", **overrides)


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "---\n# mine\n" + CLEAN + "\n\nframes:\ncontrol_hz: null\n",
        CLEAN.replace("bf16", "BFloat16").replace("14", "'14'").replace("200", "0200"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_protocol(variant):
    assert load(variant) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("state: 14", "its width under state_dim"),
        ("requests: 1\nrequests: 2", "line 2: 'requests' is given twice"),
        ("cameras:\n\thead: 1", "line 2: YAML allows no tab"),
        ("cameras: {head: 640x480}", "{height: 480, width: 640}"),
        ("cameras: {head: {height: 20000, width: 20000}}", "limit for them is 63 MiB"),
        ("prediction_horizon: 8\nexecution_horizon: 9", "more than prediction_horizon"),
        ("control_hz: 12,5", "control_hz is '12,5'"),
        ("seed:\xa01\nwarmup: 2", "no-break space"),
        ("", "key: value"),
        ("instruction: é".encode("cp1252"), "Save it as UTF-8"),
        ("#" * 2**21, "larger than 1 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_named(content, cause):
    with pytest.raises(InputError) as refusal:
        load(content)
    assert cause in str(refusal.value)


def test_words_that_yaml_would_turn_into_booleans_stay_words():
    assert load("instruction: no\nname: 2026-01-01").instruction == "no"


def test_flags_override_the_file():
    protocol = load(CLEAN, requests=7, precision=None)
    assert (protocol.requests, protocol.precision) == (7, "bf16")


def test_every_preset_states_its_inputs():
    presets = {name: load_protocol(name) for name in preset_names()}
    assert all(preset.cameras and (preset.state or preset.state_dim is not None) for preset in presets.values())
    assert (presets["abot-m0"].integration_steps, presets["lila-wam"].execution_horizon) == (4, 16)
