"""Times `predict_action_chunk` in process, taking turns with requests to vlaprof's server for the same checkpoint.

Taking turns puts both under the same noise. Start `vlaprof host CHECKPOINT`, then in LeRobot's environment:

PYTHONPATH=src python benchmarks/lerobot_by_hand.py CHECKPOINT http://127.0.0.1:8000
"""

import math
import sys
import time

import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference

from vlaprof.loadgen.http import HttpConnection
from vlaprof.loadgen.kserve import KServeClient
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.loadgen.sender import Clock, Sender
from vlaprof.protocols.protocol import Protocol

WARMUP = 10


def main(folder, url, requests="200"):
    config = PreTrainedConfig.from_pretrained(folder)
    policy = get_policy_class(config.type).from_pretrained(folder).eval()
    preprocess, _ = make_pre_post_processors(config, pretrained_path=folder)
    cameras = {
        key.removeprefix("observation.images."): {"height": feature.shape[1], "width": feature.shape[2]}
        for key, feature in config.image_features.items()
    }
    inputs = FixedInputs(Protocol(cameras=cameras, state_dim=config.robot_state_feature.shape[0]))
    sender = Sender(KServeClient(HttpConnection(url)), inputs, Clock(), timeout_s=600)
    served_ms = []
    by_hand_ms = []
    for index in range(WARMUP + int(requests)):
        observation = inputs.timed(index)
        served_ms.append(sender.send(observation, sender.timeout_s).request_ms)
        frame = {f"observation.images.{name}": image for name, image in observation["images"].items()}
        frame["observation.state"] = observation["state"]
        batch = preprocess(prepare_observation_for_inference(frame, torch.device(config.device)))
        started_s = time.perf_counter()
        policy.predict_action_chunk(batch).cpu()
        by_hand_ms.append((time.perf_counter() - started_s) * 1e3)
    print_percentiles("vlaprof's round trip", served_ms[WARMUP:])
    print_percentiles("predict_action_chunk", by_hand_ms[WARMUP:])


def print_percentiles(name, times_ms):
    ordered_ms = sorted(times_ms)
    p50_ms = ordered_ms[math.ceil(len(ordered_ms) * 50 / 100) - 1]
    p95_ms = ordered_ms[math.ceil(len(ordered_ms) * 95 / 100) - 1]
    print(f"{name}: p50 {p50_ms:.0f} ms, p95 {p95_ms:.0f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
