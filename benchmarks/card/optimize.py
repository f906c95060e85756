"""What does `optimize` gain on a card? It needs LeRobot."""

from card.harness import expect

# Published for SmolVLA on an RTX 4090, with identical actions.
GAIN_TO_BEAT = 6.4


def smolvla(bench):
    size = [] if bench.is_gpu else ["--small"]
    bench.vlaprof("reference", "smolvla", "--build", bench.scratch, *size)
    max_time_s = round(bench.time_left_s() - 15)
    policy = [bench.scratch / "smolvla", "--option", "skip_random_init=true"]
    result = bench.vlaprof("optimize", *policy, "--max-time", max_time_s, limit_s=max_time_s + 10, codes=(0, 4))
    bench.figures.update({key: result[key] for key in ("settings", "speedup", "speedup_interval", "latency_p50_ms")})
    bench.figures["trials"] = [[trial["settings"], trial["status"], trial["speedup"]] for trial in result["trials"]]
    bench.figures["action_rmse"] = (result["action_difference"] or {}).get("rmse")
    if bench.is_gpu:
        expect(result["confirmed"], f"No winner was confirmed. {result['why_unconfirmed'] or ''}")
        expect(result["speedup"] >= GAIN_TO_BEAT, f"The gain is under {GAIN_TO_BEAT}.")


CASES = [smolvla]
