"""vla-eval's own server around a model that takes 30 ms. Run it in that project's environment: KIND PORT."""

import sys
import time

import numpy as np
from vla_eval.model_servers.predict import PredictModelServer
from vla_eval.model_servers.serve import serve


class Sleeper(PredictModelServer):
    def predict(self, obs, ctx):
        assert obs["images"]["agentview"].shape == (256, 256, 3) and obs["state"].shape == (8,)
        assert sys.argv[1] != "broken", "no norm stats"
        time.sleep(0.03)
        return {"actions": np.random.rand(16, 7)}


serve(Sleeper(chunk_size=16 if sys.argv[1] == "buffered" else None), host="127.0.0.1", port=int(sys.argv[2]))
