"""W, M, L95 and D of well-known policies with random weights. It needs LeRobot."""

import json

from card.harness import note_the_headline


def case_of(name):
    def measure(bench):
        flags = ["--warmup", 5] if bench.is_gpu else ["--small", "--requests", 2, "--warmup", 0]
        bench.vlaprof("reference", name, *flags, limit_s=330)
        (path,) = bench.folder.glob("records/*.json")
        note_the_headline(bench, json.loads(path.read_text()))

    measure.__name__ = name
    return measure


CASES = [case_of(name) for name in ("act", "diffusion", "smolvla", "pi0", "pi05", "lingbot_vla_v2")]
