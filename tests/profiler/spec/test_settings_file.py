from pathlib import Path

import pytest

import vlaprof as library
from tests.support import QUICK, vlaprof, write_policy, write_weights
from vlaprof.common.errors import InputError
from vlaprof.profiler.spec.pair import read_pair
from vlaprof.profiler.spec.run import read_spec
from vlaprof.profiler.spec.settings_file import read_settings_file, write_settings_file

RELEASED = Path(__file__).parents[2] / "released/format-2/records"


def write(text, name="fast.yaml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def test_flags_override_the_file_and_options_do_so_one_by_one():
    file = write("speedups: bf16, malloc\nthreads: 2\nsteps: 4\naction-queue: yes\noptions: {a: 010, b: none, c: x}\n")
    spec = read_spec({"policy": "demo", "settings": file, "steps": "2", "threads": None, "options": ["c=y"]})
    assert (spec.speedups, spec.threads, spec.steps, spec.action_queue) == (["malloc", "bf16"], 2, 2, True)
    assert spec.options == {"a": "010", "b": "none", "c": "y"}
    plain = read_spec({"policy": "demo", "settings": file, "speedups": ["none"], "action_queue": False})
    assert (plain.with_values(steps=1).speedups, plain.action_queue) == ([], False)
    assert not any("fast.yaml" in word or "speedups" in word for word in plain.to_arguments())


def test_paths_are_relative_to_the_file():
    write_weights("tuned/model.safetensors")
    file = write("checkpoint: model.safetensors\nprotocol: robotwin\nepisodes: lerobot/pusht\n", "tuned/fast.yaml")
    spec = read_spec({"policy": "policy.py", "settings": file})
    assert spec.checkpoint == [str(Path("tuned/model.safetensors").absolute())]
    assert (spec.protocol, spec.episodes) == ("robotwin", "lerobot/pusht")


def test_one_side_of_a_pair_may_have_its_own_file():
    old, new, _ = read_pair({"steps": 3}, {"policy": "demo"}, {"policy": "demo", "settings": write("threads: 1")})
    assert (old.threads, new.threads, new.steps) == (None, 1, 3)
    with pytest.raises(InputError, match="Both sides must have the same --requests"):
        read_pair({}, {"policy": "demo"}, {"policy": "demo", "settings": write("requests: 50")})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("thread: 2", "did you mean 'threads'"),
        ("threads: many", "`threads` is 'many'"),
        ("speedups: [bf61]", "no speed-up 'bf61'"),
        ("launch: echo", "cannot hold `launch`"),
        ("settings: fast.yaml", "cannot hold `settings`"),
        ("measured_with: {cores: some}", "under measured_with"),
        ("max-time: 1\nmax_time: 2", "twice"),
        ("- threads", "key: value"),
    ],
)
def test_a_mistake_names_the_file(text, words):
    result = vlaprof("run", "demo", "--settings", write(text))
    assert result.code == 2
    assert "fast.yaml" in result.text and words in result.text


def test_a_written_file_gives_the_same_settings_and_no_secret():
    record = library.load(RELEASED / "job-done.json")
    write_weights("model.safetensors")
    write("cameras: {top: {height: 48, width: 64}}\nlayout: {image: $image top, n: $json 1}\nseed: 3\n", "robot.yaml")
    options = {"mode": "no", "empty": "", "password": "hunter2", "hub": "https://me:hunter3@example.org/x"}
    values = {"speedups": "bf16", "threads": 2, "steps": 4, "precision": "fp32", "checkpoint": "model.safetensors"}
    spec = read_spec({"policy": "p.py", "protocol": "robot.yaml", "options": options, "requests": 9, **values})
    write_settings_file("tuned/settings.yaml", spec, record)

    assert "hunter" not in Path("tuned/settings.yaml").read_text()
    again = read_spec({"policy": "p.py", "settings": "tuned/settings.yaml"})
    assert (again.tuning, again.steps, again.precision, again.requests) == (spec.tuning, 4, "fp32", None)
    assert again.options == {"mode": "no", "empty": ""}
    assert Path(again.checkpoint[0]).samefile("model.safetensors")
    assert again.protocol["layout"] == {"image": "$image top", "n": "$json 1"}
    measured_with = read_settings_file("tuned/settings.yaml").origin.measured_with
    assert (measured_with.record, measured_with.device) == (record.id, record.device.model)
    assert [each.sha256 for each in measured_with.weights] == [each.sha256 for each in record.weights.files]


@pytest.mark.slow
def test_a_run_says_when_the_device_or_the_weights_are_others():
    write_weights("model.safetensors")
    policy = write_policy(load="open(settings.checkpoint, 'rb').read()")
    values = {"checkpoint": "model.safetensors", "device": "cpu", "requests": 20, "warmup": 2, "steps": 4}
    write_settings_file("fast.yaml", read_spec({"policy": policy, **values}), library.measure(policy, **values))
    same = library.measure(policy, settings=Path("fast.yaml"), requests=20)
    assert (same.policy.warnings, same.protocol.integration_steps) == ([], 4)

    write_weights("model.safetensors", 2000)
    write(Path("fast.yaml").read_text().replace(same.device.model, "Jetson Thor"))
    result = vlaprof("run", policy, "--settings", "fast.yaml", *QUICK)
    (record,) = Path("records").glob("*.json")
    for text in (result.text, " ".join(library.load(record).policy.warnings)):
        assert "measured on Jetson Thor" in text and "measured with other weights" in text


@pytest.mark.slow
def test_ab_shows_which_sides_file_is_from_another_device():
    file = write("threads: 1\nmeasured_with: {device: Jetson Thor}")
    result = vlaprof("ab", write_policy(), "--new", f"settings={file}", *QUICK, "--launches", 1)
    assert "Warning for NEW: The settings in fast.yaml were measured on Jetson Thor" in result.text
    assert "Warning for OLD" not in result.text
