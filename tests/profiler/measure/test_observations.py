"""History, depth, named state and recorded episodes, as the policy receives them."""

import io
import json
import pickle
from pathlib import Path

import av
import h5py
import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.support import QUICK, ROOT, hosted, vlaprof, write_policy
from vlaprof.common.errors import InputError
from vlaprof.loadgen.observations.episodes import replay
from vlaprof.loadgen.observations.episodes.lerobot_dataset import LeRobotEpisodes
from vlaprof.loadgen.observations.episodes.opening import Episodes
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.profiler import api
from vlaprof.protocols.layout import Layout
from vlaprof.protocols.protocol import Protocol

RICH = {
    "cameras": {
        "head": {"height": 48, "width": 64, "history": 2},
        "depth": {"height": 24, "width": 32, "channels": 1, "dtype": "uint16"},
    },
    "state": {"joints": 7, "gripper": 1},
    "arrays": {"points": {"shape": [100, 3], "dtype": "float32"}},
}
NOTES = "import pickle; pickle.dump({}, file := open('seen', 'ab')); file.close()\n"
KEEPS = NOTES.format("observation") + "return np.random.rand(4, 7)"
RESETS = f"def reset(self): {NOTES.format(None)}"


def seen():
    with Path("seen").open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def assert_rich(observation):
    images, state = observation["images"], observation["state"]
    assert (images["head"].shape, images["depth"].shape, images["depth"].dtype) == (
        (2, 48, 64, 3),
        (24, 32, 1),
        "uint16",
    )
    assert (state["joints"].shape, state["gripper"].shape, observation["arrays"]["points"].shape) == (
        (7,),
        (1,),
        (100, 3),
    )


@pytest.mark.parametrize("stated_by", ["protocol", "policy", "host"])
@pytest.mark.slow
def test_a_policy_gets_history_depth_named_state_and_arrays(stated_by):
    policy = write_policy(f"def describe(self): return {RICH if stated_by == 'policy' else {}}", KEEPS)
    Path("p.yaml").write_text(json.dumps(RICH))
    if stated_by == "host":
        with hosted(policy, "--protocol", "p.yaml") as url:
            record = vlaprof("attach", url, "--api", "triton", "--requests", 5, "--warmup", 0, "--json").json
    else:
        record = vlaprof("run", policy, *QUICK, *["--protocol", "p.yaml"] * (stated_by == "protocol"), "--json").json
    assert_rich(next(seen()))
    assert (record["protocol"]["cameras"], record["protocol"]["state"]) == (RICH["cameras"], RICH["state"])


def test_a_history_holds_the_preceding_control_steps_oldest_first():
    inputs = FixedInputs(Protocol(cameras={"top": {"height": 32, "width": 32}}, state_dim=3, history=3))
    every_step = [inputs.timed(index) for index in range(9)]
    inputs.executed = 4
    for read in (lambda each: each["images"]["top"], lambda each: each["state"]):
        assert (read(inputs.timed(2)) == [read(every_step[step])[-1] for step in (6, 7, 8)]).all()
        assert (read(inputs.timed(0)) == read(every_step[0])[-1]).all()


def test_a_layout_arranges_them():
    layout = {"a": "$image head chw", "b": "$image head latest png", "c": "$image depth", "d": "$state gripper"}
    protocol = Protocol(**RICH, layout=layout | {"e": "$state", "f": "$array points float64"})
    message = Layout(protocol).fill(FixedInputs(protocol).timed(0))
    assert [message[key].shape for key in "acdef"] == [(2, 3, 48, 64), (24, 32, 1), (1,), (8,), (100, 3)]
    with pytest.raises(InputError, match="does not send the array 'points'"):
        Layout(protocol.with_values(layout=layout))


@pytest.mark.slow
def test_an_instruction_that_changes_with_each_episode_is_in_the_tail():
    infer = """
        time.sleep(0.06 * (observation["instruction"] != getattr(self, "last", None)))
        self.last = observation["instruction"]
        return np.zeros((8, 7))
    """
    protocol = {"instruction": ["open the drawer", "stack the blocks"], "episode_steps": 80}
    record = api.measure(write_policy(infer=infer), protocol=protocol, requests=60, warmup=2, device="cpu")
    assert record.summary.latency_p95_ms > 60 and min(record.samples.request_ms[::10]) > 60


def episode(number, length):
    steps = 100 * number + np.arange(length)
    return {
        "head": np.broadcast_to(steps[:, None, None, None], (length, 16, 24, 3)).astype(np.uint8),
        "state": np.stack([steps, -steps], 1).astype(np.float64),
        "actions": np.zeros((length, 7)),
    }


def write_npz(lengths):
    Path("data").mkdir()
    for number, length in enumerate(lengths):
        np.savez_compressed(f"data/ep{9 + number}.npz", **episode(number, length), instruction=f"task {number}")


def write_aloha(lengths):
    Path("data").mkdir()
    for number, length in enumerate(lengths):
        with h5py.File(f"data/episode_{number}.hdf5", "w") as file:
            arrays, rows = episode(number, length), []
            for frame in arrays["head"]:
                Image.fromarray(frame).save(stream := io.BytesIO(), "PNG")
                rows.append(np.frombuffer(stream.getvalue().ljust(200, b"\0"), np.uint8))
            file.attrs["compress"], file.attrs["language_instruction"] = True, f"task {number}"
            file["observations/images/head"], file["observations/qpos"] = rows, arrays["state"]
            file["observations/qvel"], file["action"] = arrays["state"] * 0, arrays["actions"]


def write_robomimic(lengths):
    Path("data").mkdir()
    with h5py.File("data/demos.hdf5", "w") as file:
        for number, length in enumerate(lengths):
            demo = file.create_group(f"data/demo_{9 + number}")
            demo.attrs["ep_meta"] = json.dumps({"lang": f"task {number}"})
            for key, array in episode(number, length).items():
                demo[f"obs/{key}"], demo[f"next_obs/{key}"] = array, array * 0
            del demo["obs/actions"]


def write_lerobot_2(lengths):
    Path("data/meta").mkdir(parents=True)
    features = {"observation.images.head": "video", "observation.state": "float32", "task_index": "int64"}
    info = {"fps": 30, "features": {key: {"dtype": dtype} for key, dtype in features.items()}}
    paths = {
        "data_path": "{episode_chunk:03d}-{episode_index:06d}.parquet",
        "video_path": "{video_key}-{episode_index}.mp4",
    }
    Path("data/meta/info.json").write_text(json.dumps(info | paths))
    for number, length in enumerate(lengths):
        arrays = episode(number, length)
        columns = {"observation.state": arrays["state"].tolist(), "task_index": [number] * length}
        pq.write_table(pa.table(columns | {"episode_index": [number] * length}), f"data/000-{number:06d}.parquet")
        with av.open(f"data/observation.images.head-{number}.mp4", "w") as video:
            stream = video.add_stream("libx264rgb", 30, {"crf": "0", "g": "5"}, width=24, height=16, pix_fmt="rgb24")
            for frame in [*map(av.VideoFrame.from_ndarray, arrays["head"]), None]:
                video.mux(stream.encode(frame))
        for name, row in (
            ("episodes", {"episode_index": number, "length": length}),
            ("tasks", {"task_index": number, "task": f"task {number}"}),
        ):
            with Path(f"data/meta/{name}.jsonl").open("a") as file:
                print(json.dumps(row), file=file)


@pytest.mark.parametrize("write", [write_npz, write_aloha, write_robomimic, write_lerobot_2])
@pytest.mark.parametrize("executed", [1, 20])
def test_each_format_is_replayed_in_order_and_unaltered(write, executed, monkeypatch):
    write([45, 21])
    monkeypatch.setattr(replay, "_MOST_SPOOL_BYTES", 10_000)
    episodes = Episodes("data")
    inputs = replay.RecordedInputs(episodes.own_inputs().with_values(history=2, requests=500), episodes)
    inputs.executed = executed
    inputs.prepare(500, lambda *_: None)
    steps = [*range(0, 45, executed), *range(100, 121, executed)]
    for index, step in enumerate(steps):
        observation, before = inputs.timed(index), step - bool(step % 100)
        assert [set(frame.ravel()) for frame in observation["images"]["head"]] == [{before}, {step}]
        assert observation["state"].tolist() == [[before, -before], [step, -step]]
        assert observation["instruction"] == f"task {step // 100}"
    assert inputs.timed(len(steps))["images"]["head"].tobytes() != inputs.timed(0)["images"]["head"].tobytes()
    inputs.close()


@pytest.mark.parametrize("place", ["info", "video_info"])
@pytest.mark.parametrize("mark", ["is_depth_map", "video.is_depth_map"])
@pytest.mark.parametrize("is_depth", [True, False])
def test_a_depth_video_is_not_replayed_as_colour(place, mark, is_depth):
    write_lerobot_2([3])
    file = Path("data/meta/info.json")
    info = json.loads(file.read_text())
    info["features"]["observation.images.range"] = {"dtype": "video", "info": None, place: {mark: is_depth}}
    file.write_text(json.dumps(info))
    assert ("observation.images.range" in LeRobotEpisodes(Path("data")).keys) != is_depth


@pytest.mark.slow
def test_a_run_resets_between_episodes_and_names_the_slowest_observation():
    write_npz([10, 6])
    infer = "time.sleep(1.0 * (observation['state'][0] == 104))\n" + KEEPS
    result = vlaprof(
        "run", write_policy(RESETS, infer), "--episodes", "data", "--device", "cpu", "--requests", 5, "--warmup", 0
    )
    sent = [each and float(each["state"][0]) for each in seen()]
    assert any(sent[start : start + 7] == [None, 0, 4, 8, None, 100, 104] for start in range(len(sent)))
    assert "The slowest observations: ep10.npz, step 4" in result.text
    assert vlaprof("report", next(Path("records").glob("*.json"))).code == 0
    assert "Latency along the episode" in Path("report.html").read_text()


def test_a_mismatch_lists_the_keys_on_both_sides():
    write_npz([3])
    result = vlaprof("run", write_policy(), *QUICK, "--episodes", "data", "--protocol", "robotwin")
    assert (
        result.code == 2 and "images.left_wrist (uint8" in result.err and "have head (uint8 [16, 24, 3])" in result.err
    )


@pytest.mark.slow
def test_the_onnx_runtime_example():
    helper, kind = onnx.helper, onnx.TensorProto.FLOAT
    nodes = [helper.make_node("Flatten", ["top"], ["flat"]), helper.make_node("MatMul", ["flat", "w"], ["actions"])]
    inputs = [
        helper.make_tensor_value_info(name, kind, shape) for name, shape in (("top", [1, 3, 16, 24]), ("state", [1, 6]))
    ]
    weights = [onnx.numpy_helper.from_array(np.ones((3 * 16 * 24, 7), np.float32), "w")]
    graph = helper.make_graph(
        nodes, "policy", inputs, [helper.make_tensor_value_info("actions", kind, [1, 7])], weights
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), "policy.onnx")
    record = vlaprof("run", ROOT / "examples/onnx_runtime.py", *QUICK, "--checkpoint", "policy.onnx", "--json").json
    assert (
        record["summary"]["weights_gb"] == Path("policy.onnx").stat().st_size / 1e9
        and record["summary"]["latency_p95_ms"]
    )
    assert (record["protocol"]["cameras"], record["protocol"]["state_dim"]) == ({"top": {"height": 16, "width": 24}}, 6)
