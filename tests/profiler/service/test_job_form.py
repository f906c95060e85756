"""What is typed into the form for a job, and what its lists offer."""

import json
import random
import re
from pathlib import Path

import pytest

from tests.support import ROOT, write_policy, write_weights
from vlaprof.common.errors import InputError
from vlaprof.profiler.service import job_form, offers
from vlaprof.profiler.service.form_values import request_from, values_of_request, values_without_secrets
from vlaprof.profiler.service.job import JobRequest
from vlaprof.profiler.service.job_lines import read_lines, write_lines
from vlaprof.profiler.service.offers import find_offers
from vlaprof.profiler.service.policy_folder import PolicyFolder
from vlaprof.profiler.spec.labels import ALL_SETTINGS, as_label
from vlaprof.profiler.spec.pair import read_pair
from vlaprof.profiler.spec.run import Spec
from vlaprof.protocols.protocol_file import load_protocol


@pytest.fixture
def root():
    Path("policies").mkdir()
    write_policy(name="policies/p.py")
    return Path("policies").resolve()


def typed(policies=None, **fields):
    return request_from({key: [text] for key, text in {"policy": "p.py", **fields}.items()}, policies)


def sides(request):
    return read_pair(request.model_dump(exclude_defaults=True, exclude={"new"}), {}, request.new)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("rename=top=cam_high,wrist=cam_left", {"rename": "top=cam_high,wrist=cam_left"}),
        ("prompt=set speed=2 and go", {"prompt": "set speed=2 and go"}),
        ("prompt=pick it up, then set x=1", {"prompt": "pick it up, then set x=1"}),
        ('extra={"a": 1, "b": "c=d"}', {"extra": '{"a": 1, "b": "c=d"}'}),
        ('prompt="red" or "blue"', {"prompt": '"red" or "blue"'}),
        ('prompt="set speed=2"\r\nms = 9', {"prompt": "set speed=2", "ms": "9"}),
        ("scale=0.5 cache=true; mode=fast", {"scale": "0.5", "cache": "true", "mode": "fast"}),
        ("prompt=“it's 5, x=1”\nempty=", {"prompt": "it's 5, x=1", "empty": ""}),
        (r'pattern="\d+"', {"pattern": r"\d+"}),
    ],
)
def test_a_line_of_options_is_one_option_unless_it_plainly_holds_several(text, options):
    request = typed(options=text)
    assert request.options == request_from(values_of_request(request)).options == options


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a=1\nmode=fast, cache=on", "Line 2 of “Options” could be one value or several"),
        ("prompt=set speed=2", 'in quotes: prompt="…"'),
        ("ms: 9", "is not KEY=VALUE"),
        ("--option ms=9", "a key of one word"),
        ("ms=9\nms=8", "gives ms twice"),
    ],
)
def test_a_line_in_doubt_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        typed(options=text)


@pytest.mark.parametrize(
    "text",
    [
        "user=bob password=zq7x",
        "a=1, password=zq7x",
        "password=zq7x user=bob",
        "--option password=zq7x",
        "options=password=a zq7x",
    ],
)
def test_a_refused_line_comes_back_without_its_secret(text):
    for key in ("options", "new_settings"):
        assert "zq7x" not in str(values_without_secrets({key: [text]}))


def test_any_pairs_survive_being_written_and_read():
    generator = random.Random(0)
    pieces = [*" ,;=\"'\\\n\r\t“”\u2028\0é1", "a", "b=", "true"]
    for _ in range(3000):
        pairs = [tuple("".join(generator.choices(pieces, k=generator.randrange(6))) for _ in "kv") for _ in "ab"]
        assert read_lines(write_lines(pairs), "") == pairs


@pytest.mark.parametrize(
    "job",
    [
        {"checkpoint": ["a", "base"], "new": {"checkpoint": "b"}},
        {"checkpoint": ["a", "base", "encoder"], "new": {"checkpoint": ["b", "base2"]}},
        {"checkpoint": ["a"], "new": {"checkpoint": []}},
        {"steps": 4, "new": {"steps": None, "options": {"cache": True}, "action_queue": True}},
        {"speedups": ["compile"], "new": {"speedups": [], "link": {"rtt": "8ms", "jitter": "3ms"}}},
        {"rate": 29.970029, "vary": ["steps", "precision"], "new": {"options": ["prompt=two\nlines "]}},
        {"new": {}},
    ],
)
def test_run_again_measures_the_same(job):
    request = JobRequest(policy="p.py", **job)
    assert sides(request_from(values_of_request(request))) == sides(request)


@pytest.mark.parametrize(
    ("fields", "weights"),
    [
        ({"checkpoint": "a", "base": "base", "new_checkpoint": "b"}, ["b", "base"]),
        ({"checkpoint": "a", "base": "base", "new_settings": "checkpoint=b"}, ["b", "base"]),
        ({"base": "base", "new_checkpoint": "b"}, ["b", "base"]),
        ({"checkpoint": "a", "base": "base", "new_base": "base2"}, ["a", "base2"]),
        ({"checkpoint": "a", "base": "base", "new_checkpoint": "b", "new_base": "none"}, ["b"]),
        ({"checkpoint": "a", "new_policy": "demo", "new_checkpoint": "none"}, []),
    ],
)
def test_new_keeps_the_weights_that_it_does_not_replace(fields, weights):
    assert sides(typed(**fields))[1].checkpoint == weights


@pytest.mark.parametrize(
    ("fields", "step"),
    [
        ({"new_checkpoint": "b"}, None),
        ({"new_checkpoint": "b", "new_training_step": "0"}, 0),
        ({"new_settings": "steps=2"}, 100),
    ],
)
def test_other_weights_do_not_take_olds_training_step(fields, step):
    request = typed(checkpoint="a", training_run="cups", training_step="100", **fields)
    old, new, _ = sides(request_from(values_of_request(request)))
    assert (old.training_step, new.training_run, new.training_step) == (100, "cups", step)


def test_a_lerobot_adapters_base_stays_and_a_whole_policy_is_replaced(root):
    for name in ("base", "step1", "step2", "lora1", "lora2"):
        write_weights(root / name / ("adapter_model.safetensors" if "lora" in name else "model.safetensors"))
        (root / name / "config.json").write_text(json.dumps({"type": "act", "input_features": {}}))
        for file in ("policy_preprocessor.json", "policy_postprocessor.json", "adapter_config.json"):
            (root / name / file).write_text("{}")
    policies = PolicyFolder(root, None)
    adapters = typed(policies, policy="lora1", checkpoint="base", new_checkpoint="lora2")
    whole = typed(policies, policy="base", checkpoint="step1", new_checkpoint="step2")
    assert (adapters.new, whole.new) == ({"checkpoint": ["lora2", "base"]}, {"checkpoint": "step2"})


@pytest.mark.parametrize("text", ["options=ms=9\noptions=k=v", "option=ms=9\noptions.k=v", "--option=ms=9\noption.k=v"])
def test_news_options_may_be_written_in_each_usual_way(text):
    assert typed(new_settings=text).new == {"options.ms": "9", "options.k": "v"}


@pytest.mark.parametrize("text", ["push left / right", "wait ... then go", "move ~5 cm", "about ~ 5 cm", "1 / 2 / 3"])
def test_prose_is_not_taken_for_a_path(root, text):
    assert PolicyFolder(root, None).confine(Spec(policy="p.py", options={"prompt": text})).options == {"prompt": text}


@pytest.mark.parametrize(
    "text",
    ["/", "..", "~", "~bob/x", "read /etc/x", "--root / now", "a/../..", "a,../b", "x /", "a .. b", "a ~ b", "~1/x"],
)
def test_a_path_that_leaves_the_folder_is_still_refused(root, text):
    with pytest.raises(InputError, match="leaves the policies folder"):
        PolicyFolder(root, None).confine(Spec(policy="p.py", options={"config": text}))


def test_a_link_keeps_its_name_only_while_its_whole_path_is_inside(root):
    write_weights(root / "blobs/3fa9")
    write_weights(root / ".secret/w.pt")
    write_weights("outside/w.pt")
    links = {
        "policies/best.pt": "blobs/3fa9",
        "policies/last": "blobs",
        "policies/out": "../outside",
        "outside/back.pt": "../policies/blobs/3fa9",
        "policies/hidden.pt": ".secret/w.pt",
        "policies/loop": "loop",
        "policies/arm.py": "p.py",
    }
    for link, target in links.items():
        Path(link).symlink_to(target)

    def confined(name):
        return Path(PolicyFolder(root, None).confine(Spec(policy="p.py", checkpoint=[name])).checkpoint[0])

    for name in ("best.pt", "last", "last/3fa9"):
        assert confined(name) == root / name
    for name in ("out/back.pt", "../outside/back.pt", "last/../best.pt", str(root.parent / "outside/back.pt")):
        assert confined(name) == root / "blobs/3fa9"
    for name in ("out", "out/w.pt", "out/..", "hidden.pt", "loop"):
        with pytest.raises(InputError, match="is not in"):
            confined(name)
    linked = PolicyFolder(root, None).confine(Spec(policy="arm.py"))
    assert (linked.policy, linked.name) == (str(root / "p.py"), "arm")


def test_the_lists_offer_what_a_job_can_use_and_say_what_they_leave_out(root, monkeypatch):
    (root / "act/checkpoints/000100/pretrained_model").mkdir(parents=True)
    (root / "act/checkpoints/000100/pretrained_model/policy_preprocessor.json").touch()
    links = {"act/checkpoints/last": "000100", "act/up": "..", "away.pt": ROOT / "README.md", "gone.py": "nothing"}
    for link, target in links.items():
        (root / link).symlink_to(target)
    sources = {
        "typo.py": "def load(settings)\n    pass",
        "guarded.py": "try:\n    from arm import load\nexcept ImportError:\n    pass",
        "large.py": "#" * 2**20 + "\ndef load(settings): ...",
        "other.py": "def make(settings): ...",
        "robot.yaml": "state_dim: many",
        **{f"step{step}.pt": "" for step in range(60)},
    }
    for name, source in sources.items():
        (root / name).write_text(source)
    found = find_offers(root)
    steps = [f"act/checkpoints/{step}/pretrained_model" for step in ("000100", "last")]
    assert found.policies == [*steps, "guarded.py", "large.py", "p.py", "typo.py"]
    assert found.checkpoints == [*steps, *(f"step{step}.pt" for step in range(60))]
    for sentence in ("away.pt, gone.py: A job cannot follow", "other.py: It has no load", "robot.yaml: .* state_dim"):
        assert re.search(sentence, "\n".join(found.left_out))
    monkeypatch.setattr(offers, "_MOST_OFFERED", 50)
    assert "Only 50 of the 62 checkpoints" in find_offers(root).left_out[0]
    assert typed(typed_policy="other.py:make").policy == "other.py:make"


def test_a_message_names_by_its_label_only_a_field_that_the_form_has():
    for key in ALL_SETTINGS:
        assert as_label(key).startswith("“") == (key in job_form.labels()), key


def test_a_linked_protocol_finds_its_frames_beside_itself(root):
    (root / "team/protocols").mkdir(parents=True)
    (root / "team/protocols/arm.yaml").write_text("frames: ../frames")
    (root / "team/frames").mkdir()
    (root / "current.yaml").symlink_to("team/protocols/arm.yaml")
    confined = PolicyFolder(root, None).confine(Spec(policy="p.py", protocol="current.yaml"))
    assert Path(load_protocol(confined.protocol).frames).resolve() == root / "team/frames"
