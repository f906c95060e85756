"""LiLa-WAM, which has no server of its own. Run it from the root of that project's clone:

vlaprof run PATH/TO/lila_wam.py --python ENVIRONMENT --protocol lila-wam --checkpoint CHECKPOINT.pt

Options: `config` and `norm_stats`, for other files than the shipped ones. The protocol's instruction is the
task's name. LiLa-WAM unpickles its checkpoint, so use only one that you trust.
"""

import sys
from pathlib import Path

import numpy as np
import torch

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def load(settings):
    if not settings.checkpoint:
        raise ValueError("name the checkpoint's .pt file with --checkpoint")
    sys.path.insert(0, str(Path.cwd()))
    return LilaWam(settings)


class LilaWam:
    def __init__(self, settings):
        from robotwin_infer import RobotWinInference

        self.checkpoint = settings.checkpoint
        self.task = None
        agent = RobotWinInference(
            config_path=settings.options.get("config", "configs/robotwin_all.yaml"),
            checkpoint_path=settings.checkpoint,
            norm_stats_path=settings.options.get("norm_stats", "utils/stat-500-all.json"),
            device=settings.device,
            dtype=DTYPES[settings.precision or "bf16"],
        )
        if settings.integration_steps:
            agent.num_inference_steps = settings.integration_steps
        # The shipped config names a folder that the project ships under another name.
        if agent.task_cond_dir and not Path(agent.task_cond_dir).is_dir():
            agent.task_cond_dir = "data-500-taskcond"
        self.agent = agent

    def describe(self):
        agent = self.agent
        width, height = agent.image_size
        return {
            "precision": agent.dtype,
            "integration_steps": agent.num_inference_steps,
            "prediction_horizon": agent.config.common.action_chunk_size,
            "execution_horizon": agent.action_execution_horizon,
            "cameras": {"head": {"height": height, "width": width}},
            "state_dim": 16,
            "action_queue": False,
            # The checkpoint leaves out the DINOv3 encoder.
            "weights": [self.checkpoint, agent.config.model.vision_encoder.checkpoint_path],
        }

    def reset(self):
        self.agent.reset()

    def preprocess(self, observation):
        if observation["instruction"] != self.task:
            self.task = observation["instruction"]
            self.agent.set_task(self.task)
        state = observation["state"]
        return {
            "observation": {self.agent.processor.camera_name: {"rgb": observation["images"]["head"]}},
            "endpose": {
                "left_endpose": state[:7],
                "left_gripper": state[7],
                "right_endpose": state[8:15],
                "right_gripper": state[15],
            },
        }

    def infer(self, observation):
        """`step` runs the model only on an empty queue, so the queue is emptied and returned whole."""
        self.agent.action_queue.clear()
        first_action = self.agent.step(observation)
        return np.stack([first_action, *self.agent.action_queue])
