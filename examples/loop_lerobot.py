"""Records a control loop around LeRobot's own robot and camera classes. The device is simulated, so it runs anywhere.

The camera drops a frame now and then. For a real robot, make it as you always do, and keep `main`.
"""

import time
from dataclasses import dataclass

import numpy as np
from lerobot.cameras import Camera, CameraConfig
from lerobot.robots import Robot, RobotConfig

import vlaprof

CONTROL_HZ = 30
JOINTS = [f"joint_{number}.pos" for number in range(6)]


@CameraConfig.register_subclass("simulated")
@dataclass(kw_only=True)
class SimulatedCameraConfig(CameraConfig):
    dropped_every: int = 20


class SimulatedCamera(Camera):
    is_connected = True

    def __init__(self, config):
        super().__init__(config)
        self.config = config
        self.frames = 0

    def read(self):
        self.frames += 1
        time.sleep(0.08 if self.frames % self.config.dropped_every == 0 else 0.004)
        return np.zeros((self.height, self.width, 3), np.uint8)

    def async_read(self, timeout_ms=200):
        return self.read()

    @staticmethod
    def find_cameras():
        return []

    def connect(self, warmup=True):
        self.frames = 0

    def disconnect(self):
        self.is_connected = False


@RobotConfig.register_subclass("simulated")
@dataclass(kw_only=True)
class SimulatedArmConfig(RobotConfig):
    pass


class SimulatedArm(Robot):
    config_class = SimulatedArmConfig
    name = "simulated_arm"
    is_connected = False
    is_calibrated = True
    action_features = dict.fromkeys(JOINTS, float)
    observation_features = action_features | {"front": (480, 640, 3)}

    def __init__(self, config):
        super().__init__(config)
        self.cameras = {"front": SimulatedCamera(SimulatedCameraConfig(fps=30, height=480, width=640))}
        self.position = dict.fromkeys(JOINTS, 0.0)

    def get_observation(self):
        return self.position | {name: camera.async_read() for name, camera in self.cameras.items()}

    def send_action(self, action):
        time.sleep(0.002)
        self.position = dict(action)
        return action

    def connect(self, calibrate=True):
        self.is_connected = True

    def disconnect(self):
        self.is_connected = False

    def calibrate(self):
        """A simulated arm needs none."""

    def configure(self):
        """A simulated arm needs none."""


def main(robot, ticks=100):
    with vlaprof.loop(CONTROL_HZ, name="lerobot") as loop:
        # The robot reads its own cameras, so they are watched where it keeps them.
        robot.cameras = {name: loop.watch(camera, name) for name, camera in robot.cameras.items()}
        robot = loop.watch(robot, "robot")
        for _ in range(ticks):
            loop.tick()
            began_s = time.perf_counter()
            observation = robot.get_observation()
            loop.observed()
            with loop.span("policy"):
                action = {joint: observation[joint] + 0.01 for joint in JOINTS}
            robot.send_action(action)
            loop.acted()
            time.sleep(max(0, 1 / CONTROL_HZ - (time.perf_counter() - began_s)))
    print(loop.result)
    print(f"For more: vlaprof show {loop.path}")


if __name__ == "__main__":
    with SimulatedArm(SimulatedArmConfig(id="example")) as arm:
        main(arm)
