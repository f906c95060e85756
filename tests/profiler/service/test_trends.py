"""Which records share a line of a trend, and which jumps the page claims."""

import html
import re
import sqlite3
from contextlib import closing
from datetime import timedelta
from itertools import count
from pathlib import Path

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from tests.profiler.service.client import text
from tests.records import make_record, on_day, save_record
from vlaprof.profiler.compare.comparability import group_key
from vlaprof.profiler.record.schema import Device, Policy, SourceFile, Training
from vlaprof.profiler.record.weights import SavedStep, WeightFile, Weights
from vlaprof.profiler.report.digest import Digest
from vlaprof.profiler.report.lineage import Lineage
from vlaprof.profiler.service import trend
from vlaprof.profiler.service.catalogue import Catalogue
from vlaprof.profiler.service.trend_lines import jumps_of, lines_of
from vlaprof.profiler.service.trend_page import trend_routes, trend_search

MINUTES = count()
POLICY = Policy(kind="file", source="policy.py", file_sha256="a" * 64, options={}, details={})


def measured(path, ms=100, base=None, saved=None, target=None, policy=None, **changes):
    """Each is newer than the last."""
    files = [WeightFile(path=path, bytes=1, sha256="0", main=True)]
    if base:
        files.append(WeightFile(path=f"/models/{base}/model.safetensors", bytes=1, sha256=base, main=False))
    saved_step = None if saved is None else SavedStep(step=saved, source="trainer_state.json")
    return make_record(
        [ms] * 200,
        weights=Weights(files=files, saved_step=saved_step, link_target=target),
        policy=POLICY.changed(**policy or {}),
        created=on_day(1) + timedelta(minutes=next(MINUTES)),
        **changes,
    )


def lines(*records):
    return lines_of([Digest.of(record) for record in records])


def jumps(*records):
    """Each as the places before and after, and the growth in percent."""
    found = [jump for line in lines(*records) for jump in jumps_of(line)]
    return [(jump.line.place(jump.before), jump.line.place(jump.after), round(100 * jump.growth)) for jump in found]


@pytest.fixture
def get_page(monkeypatch):
    """Without its charts, which are slow to draw."""
    monkeypatch.setattr(trend.charts, "trend", lambda *_: "")

    def get(*records, **query):
        for record in records:
            save_record(record)
        catalogue = Catalogue(Path("records"), Path("cache"))
        catalogue.listing(budget_s=60)
        app = FastAPI()
        app.include_router(trend_routes(catalogue))
        return TestClient(app).get("/trend", params=query)

    return get


@pytest.mark.parametrize(
    ("layout", "unit"),
    [
        ("/out/{run}/checkpoints/{n:06}/pretrained_model/model.safetensors", "step"),
        ("/openpi/checkpoints/pi0_libero/{run}/{n}/params", "step"),
        ("/openpi/checkpoints/pi0_libero/{run}/{n}/model.safetensors", "step"),
        ("/lightning_logs/{run}/checkpoints/epoch={e}-step={n}.ckpt", "step"),
        ("/ckpts/{run}-epoch={e:02}-step={n}-val_loss=0.{e}1.ckpt", "step"),
        ("/{run}/checkpoint-{n}", "step"),
        ("/{run}/checkpoint-{n}/global_step{n}/mp_rank_00_model_states.pt", "step"),
        ("/{run}/checkpoints/step-{n:06}-epoch-{e:02}-loss=0.{e}200.pt", "step"),
        ("/runs/openvla-7b+{run}+b16+lr-0.0005--{n}_chkpt", "step"),
        ("/exp/{run}/ckpts/step_{n}/model.safetensors", "step"),
        ("/{run}/checkpoints/steps_{n}_pytorch_model.pt", "step"),
        ("/{run}_step_50/checkpoints/{n:06}/model.pt", "step"),
        ("/{run}/policy_epoch_{n}_seed_0.ckpt", "epoch"),
        ("/{run}/checkpoints/epoch={n:04}-test_mean_score=0.{e}50.ckpt", "epoch"),
        ("/{run}/checkpoints/checkpoint_{n}/model.safetensors", "checkpoint"),
    ],
)
def test_each_run_of_a_layout_is_a_line_in_the_order_of_its_steps(layout, unit):
    records = [measured(layout.format(run=run, n=n, e=n // 1000)) for n in (12_000, 7000) for run in ("small", "large")]
    found = lines(*records)
    assert [[line.place(digest) for digest in line.digests] for line in found] == [[7000, 12_000]] * 2
    assert {line.unit for line in found} == {unit}


@pytest.mark.parametrize(
    "label",
    [
        "octo-27m", "octo-93m", "rt1-35M", "vit-224", "pi05", "qwen-0.8", "act-20k", "ckpt-93m", "seed/1",
        "demo steps=4", "flow_steps_4", "steps_4", "n_action_step_8", "denoise_step_4", "checkpoints/1",
        "checkpoints/224", "checkpoints/20260101", "checkpoint_20260101", "step_100_from_step_5000", "footstep_3",
        "act_step100k/checkpoints/last",
    ],
)  # fmt: skip
def test_a_number_that_may_be_something_else_is_no_step(label):
    assert Lineage.of(measured(f"/models/{label}/model.pt")).step is None
    assert Lineage.of(measured("/w.pt", name=label.partition("/")[0].replace("_step100k", ""))).step is None


def test_what_is_stated_comes_before_metadata_and_that_before_the_path_and_the_name():
    path = "/run/checkpoint-300/model.safetensors"
    records = [
        measured(path, name="step400", saved=200, training=Training(step=0)),
        measured(path, name="step400", saved=200),
        measured(path, name="step400"),
        measured("/run/model.safetensors", name="step400"),
    ]
    steps = [Lineage.of(record).step for record in records]
    expected = [(0, "stated"), (200, "metadata"), (300, "path"), (400, "name")]
    assert [(step.number, step.source) for step in steps] == expected
    assert len({group_key(record) for record in records}) == 1


@pytest.mark.parametrize(
    "difference",
    [
        {"policy": {"options": {"cache": "off"}}},
        {"policy": {"source": "other.py"}},
        {"policy": {"source": "policy.py:load_large"}},
        {"policy": {"file_sha256": "b" * 64}},
        {"policy": {"source_files": [SourceFile(path="/code/model.py", sha256="c")]}},
        {"base": "large"},
        {"versions": {"torch": "2.9"}},
        {"environment": {"OMP_NUM_THREADS": "1"}},
        {"training": Training(run="another")},
    ],
    ids=str,
)
def test_a_line_has_only_records_that_differ_in_nothing_but_the_step(difference):
    first, second = "/run/step_1/model.pt", "/run/step_2/model.pt"
    assert jumps(measured(first), measured(second, 190, **difference)) == []
    assert jumps(measured(first, **difference), measured(second, 190, **difference)) == [(1, 2, 90)]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("/a/small.ckpt", "/a/large.ckpt"),
        ("/runs/small/model.safetensors", "/runs/large/model.safetensors"),
        ("/a/epoch=0-step=10.ckpt", "/a/epoch=1-step=20-v1.ckpt"),
        ("/a/lr=0.1-step=10.ckpt", "/a/lr=0.2-step=20.ckpt"),
        ("/a/000010/pretrained_model/model.safetensors", "/a/000020/pretrained_model_ema/model.safetensors"),
    ],
)
def test_steps_alone_do_not_make_two_checkpoints_one_run(one, other):
    assert jumps(measured(one, saved=10), measured(other, 190, saved=20)) == []
    assert jumps(measured(one, name="step10"), measured(other, 190, name="step20")) == []


def test_a_stated_run_joins_checkpoints_wherever_they_are():
    late = measured("/b/final.pt", 150, training=Training(run="tuned", step=20))
    assert jumps(late, measured("/a/step_10/w.pt", training=Training(run="tuned"))) == [(10, 20, 50)]


def test_what_belongs_to_the_checkpoint_does_not_split_a_line():
    def at(step, ms):
        config = SourceFile(path=f"/run/checkpoint-{step}/config.json", sha256=str(step))
        policy = {"options": {"weights": f"run/checkpoint-{step}"}, "source_files": [config]}
        environment = {"CUDA_VISIBLE_DEVICES": str(step)}
        return measured(f"/run/checkpoint-{step}/model.safetensors", ms, policy=policy, environment=environment)

    assert jumps(at(1, 100), at(2, 150)) == [(1, 2, 50)]


def test_servers_share_a_line_if_their_commands_differ_only_in_the_checkpoint():
    def served(step, ms, flags=""):
        command = ["vlaprof", "attach", "--launch", f"python serve.py --policy.dir=exp/{step} {flags}"]
        return measured(f"/exp/{step}/params", ms, policy={"kind": "server"}, command=command)

    assert jumps(served(1, 100), served(2, 150), served(3, 300, "--no-compile")) == [(1, 2, 50)]


def test_last_takes_its_place_in_its_run():
    def lerobot(folder):
        return f"/act/checkpoints/{folder}/pretrained_model/model.safetensors"

    kind = {"kind": "lerobot"}
    first = measured(lerobot("000100"), policy=kind)
    linked = measured(lerobot("last"), 150, policy=kind, target=lerobot("000200"))
    copied = measured(lerobot("last"), 150, policy=kind, saved=200)
    of_a_released_format = measured(lerobot("last"), 150, policy=kind, name="act-000200")
    for last in (linked, copied, of_a_released_format):
        assert jumps(last, first) == [(100, 200, 50)]
    assert jumps(first, measured(lerobot("last"), 150, policy=kind)) == []
    assert jumps(measured("/c/last.ckpt", 150, saved=20), measured("/c/epoch=0-step=10.ckpt")) == [(10, 20, 50)]


@pytest.mark.parametrize(
    ("steps_and_ms", "expected"),
    [
        ([(1, 100), (2, 100), (2, 150)], []),
        ([(1, 150), (1, 100), (2, 150)], []),
        ([(1, 100), (2, 160), (2, 150), (1, 95)], [(1, 2, 50)]),
        ([(1, 100), (2, 100), (2, 150), (3, 150)], [(1, 3, 50)]),
        ([(1, 100), (2, 150), (3, 150), (4, 100), (5, 200)], [(1, 2, 50), (4, 5, 100)]),
    ],
)
def test_every_measurement_of_a_step_must_show_its_jump(steps_and_ms, expected):
    assert jumps(*(measured(f"/run/step_{step}.pt", ms) for step, ms in steps_and_ms)) == expected


def test_no_jump_is_claimed_where_steps_begin_again_in_each_epoch():
    assert jumps(measured("/a/epoch_1_step_900.pt", 150), measured("/a/epoch_2_step_100.pt")) == []


def test_along_time_a_line_is_one_checkpoint_and_a_jump_names_what_changed(get_page):
    records = [
        measured("/octo-27m/w.pt", versions={"torch": "2.8"}),
        measured("/octo-93m/w.pt", 300),
        measured("/octo-27m/w.pt", 400, policy={"options": {"size": "large"}}),
        measured("/octo-27m/w.pt", 150, versions={"torch": "2.9"}),
    ]
    page = text(get_page(*records))
    assert re.findall(r"jumps by (\d+)%", page) == ["50"]
    assert "These changed in between: torch." in page


def test_every_jump_is_listed_with_the_largest_first_even_if_its_chart_is_left_out(get_page):
    percents = [30, 90, 20, 70, 50, 80, 40, 60]
    records = []
    for percent in percents:
        device = Device(kind="cuda", model=f"GPU {percent}")
        records += [measured("/a/step_1.pt", device=device), measured("/a/step_2.pt", 100 + percent, device=device)]
    page = text(get_page(*records))
    assert [int(each) for each in re.findall(r"jumps by (\d+)%", page)] == sorted(percents, reverse=True)
    assert "2 older groups have no chart" in page


def test_the_page_says_where_each_step_came_from_and_what_sets_a_line_apart(get_page):
    page = get_page(
        measured("/a/step_1.pt", policy={"options": {"cache": "<b>on"}}),
        measured("/a/step_2.pt", saved=2),
        measured("/b.pt", training=Training(run="<i>mine", step=3000)),
    )
    for words in ("1 from the path", "2 from trainer_state.json", "3,000 stated", "option cache: <b>on", "<i>mine"):
        assert words in text(page)
    assert "--training-step" in page.text and "<i>mine" not in page.text


def test_filters_from_the_list_are_shown_and_can_be_cleared(get_page):
    filters = {"name": "policy", "device": "Fake A", "status": "complete", "max_p95_ms": "120.5", "min_d": "0"}
    page = get_page(measured("/a/step_1.pt"), measured("/a/step_2.pt", 150), **filters)
    typed = re.findall(r'<input name="(\w+)" value="([^"]+)"', page.text)
    chosen = re.findall(r'<select name="(\w+)">.*?value="([^"]+)" selected', page.text)
    assert dict(typed + chosen) == filters
    assert "jumps by" not in page.text and 'href="/trend">Clear the filters' in page.text
    assert "jumps by 50%" in get_page().text


def test_a_records_link_finds_its_run_and_no_other(get_page):
    runs = [
        [measured(f"/exp/small/step_{n}.pt", name=f"a{n}") for n in (1, 2)],
        [measured(f"/exp/small2/step_{n}.pt", name=f"b{n}") for n in (1, 2)],
        [measured(f"/{name}.pt", name=name, training=Training(run="my run", step=1)) for name in ("c", "d")],
    ]
    for run in runs:
        for record in run:
            save_record(record)
    for run in runs:
        page = html.unescape(get_page(q=trend_search(run[0])).text)
        assert set(re.findall(r"/records/(\w+)", page)) == {record.id for record in run}


def test_digests_that_were_cached_without_a_lineage_are_made_again():
    save_record(measured("/a/step_7.pt"))
    Catalogue(Path("records"), Path("cache")).listing()
    with closing(sqlite3.connect("cache")) as cache, cache:
        cache.execute("UPDATE digests SET digest = json_remove(digest, '$.lineage')")
    (digest,) = Catalogue(Path("records"), Path("cache")).listing().digests
    assert digest.lineage.step.number == 7


def test_a_jump_from_an_l95_with_no_upper_end_says_that_it_is_unsure(get_page):
    few, enough = (make_record([100] * requests, name=f"a{requests} step1") for requests in (20, 200))
    later = [make_record([150] * 200, name=f"a{requests} step2") for requests in (20, 200)]
    assert "too few requests" in text(get_page(few, enough, *later, q="a20*"))
    page = text(get_page(q="a200*"))
    assert "jumps by 50%" in page and "too few requests" not in page


def test_records_that_a_filter_cannot_judge_are_counted(get_page):
    page = get_page(make_record([100] * 20), max_p95_ms="500")
    assert "1 record is left out because the filter cannot judge it" in text(page)
