"""Records a control loop around openpi's own client, which blocks whenever it asks for a chunk.

vlaprof host demo --api openpi
python examples/loop_openpi.py 8000
"""

import sys
import time

import numpy as np
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy

import vlaprof

CONTROL_HZ = 30
EXECUTION_HORIZON = 8


def read_the_robot():
    """Put your own cameras and joints here."""
    image = np.zeros((224, 224, 3), np.uint8)
    images = {"head": image, "left_wrist": image, "right_wrist": image}
    return {"images": images, "state": np.zeros(14, np.float32), "prompt": "pick up the cube"}


def main(port, ticks=100):
    client = WebsocketClientPolicy("127.0.0.1", port)
    with vlaprof.loop(CONTROL_HZ, name="openpi") as loop:
        observe = loop.watch(read_the_robot, "robot")
        # Inside the broker, so that the span is of the requests alone, and not of the actions that it has queued.
        policy = ActionChunkBroker(loop.watch(client, "policy"), EXECUTION_HORIZON)
        for step in range(ticks):
            loop.tick()
            began_s = time.perf_counter()
            observation = observe()
            if step % EXECUTION_HORIZON == 0:
                loop.observed()
            policy.infer(observation)
            loop.acted()
            time.sleep(max(0, 1 / CONTROL_HZ - (time.perf_counter() - began_s)))
    print(loop.result)
    print(f"For more: vlaprof show {loop.path}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
