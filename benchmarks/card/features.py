"""Does each feature work on a card, and give the answer that is known to be right?"""

import json
import os
import re
import time
import urllib.request

from card.harness import KNOWN_POLICY, POLICIES, expect, expect_near, note_the_headline

SHORT_RUN = ("--requests", 200, "--warmup", 5)


def demo_size(bench, on_a_gpu):
    return f"size={on_a_gpu if bench.is_gpu else 'small'}"


def known_policy(bench, length_ms):
    """The policy's words for a command, and the name of the option that says how long it takes."""
    length = "kernel_ms" if bench.is_gpu else "sleep_ms"
    return [KNOWN_POLICY, "--option", f"times={os.devnull}", "--option", f"{length}={length_ms}"], length


def breakdown(bench):
    record = bench.vlaprof("run", "demo", "--option", demo_size(bench, "3b"), "--breakdown", *SHORT_RUN, limit_s=150)
    note_the_headline(bench, record)
    found = record["breakdown"]
    bench.figures.update({key: found[key] for key in ("request_ms", "lower_bound_ms", "notes")})
    expect(found["parts"], "The breakdown has no parts.")
    # Both figures are cut off at the median request, so one that was too high shows as equal to it.
    median_ms = found["unprofiled_ms"]
    expect(0 < (found["lower_bound_ms"] or 0) < median_ms, "The lower bound is absent, or not below the median.")
    if bench.is_gpu:
        gpu = note_the_gpus_activity(bench, found)
        expect(0 < gpu["busy_ms"] < median_ms, "The GPU was busy for a whole request, or longer.")


def note_the_gpus_activity(bench, found):
    gpu = found["gpu"]
    expect(gpu, f"The breakdown has no kernels. Its notes are: {' '.join(found['notes'])}")
    bench.figures.update({key: gpu[key] for key in ("kernels", "graph_launches", "busy_ms", "idle_share")})
    return gpu


def ab_with_a_known_change(bench):
    """NEW takes 24 ms for 20, and holds 512 MiB more."""
    policy, length = known_policy(bench, 20)
    changes = ["--new", f"options.{length}=24", "--new", "options.held_mib=512"]
    result = bench.vlaprof("ab", *policy, *changes, "--launches", 3, "--requests", 70, "--warmup", 5, codes=(0, 1, 4))
    growth_gib = result["changes"]["peak_memory_gib"]["change"]
    bench.figures.update(worse=result["worse"], ratio=result["latency_p50_ratio"], growth_gib=growth_gib)
    expect({"p50", "memory"} <= set(result["worse"]), result["explanation"])
    expect_near("The ratio of the medians", result["latency_p50_ratio"], 1.2, 0.03)
    expect_near("M's growth in GiB", growth_gib, 0.5, 0.02)


def ab_of_the_demo(bench):
    flags = ["--option", demo_size(bench, "3b"), "--launches", 3, "--requests", 40, "--warmup", 5]
    result = bench.vlaprof("ab", "demo", "--new", "steps=20", *flags, limit_s=150, codes=(0, 1, 4))
    bench.figures.update({key: result[key] for key in ("verdict", "latency_p50_ratio", "changes")})
    expect(result["latency_p50_ratio"] > 1.1, f"Twice the steps did not take longer. {result['explanation']}")


def sweep(bench):
    key, size = demo_size(bench, "100m").split("=")
    settings = {"policy": "demo", "device": bench.device, "options": {key: size}, "requests": 100, "warmup": 5}
    settings["matrix"] = {"steps": [1, 10]}
    (bench.folder / "sweep.yaml").write_text(json.dumps(settings))
    bench.python("-m", "vlaprof", "sweep", "sweep.yaml")
    p95_ms = {}
    for path in bench.folder.glob("records/demo*.json"):
        record = json.loads(path.read_text())
        expect(record["device"]["kind"] == ("cuda" if bench.is_gpu else "cpu"), "A cell ran on another device.")
        p95_ms[record["protocol"]["integration_steps"]] = record["summary"]["latency_p95_ms"]
    bench.figures["latency_p95_ms_by_steps"] = p95_ms
    expect(p95_ms[1] < p95_ms[10], "One step was not quicker than ten.")


def job(bench):
    key, size = demo_size(bench, "100m").split("=")
    with bench.started("-m", "vlaprof", "service", "--port", 0, "--device", bench.device, "--records", "records"):
        url = wait_for(bench, lambda: re.search(r"http://[\d.:]+", (bench.folder / "log.txt").read_text()))[0]
        queued = ask(f"{url}/api/jobs", {"policy": "demo", "options": {key: size}, "requests": 200, "warmup": 5})

        def ended_job():
            state = ask(f"{url}/api/jobs/{queued['id']}")
            return None if state["state"] in ("queued", "running") else state

        ended = wait_for(bench, ended_job)
        expect(ended["record_id"], f"The job left no record: {ended['error']}")
        note_the_headline(bench, ask(f"{url}/api/records/{ended['record_id']}"))


def ask(url, body=None):
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(url, data, {"content-type": "application/json"})
    without_proxies = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxies.open(request, timeout=10) as reply:
        return json.load(reply)


def wait_for(bench, look):
    deadline_s = time.monotonic() + min(90, bench.time_left_s())
    while True:
        found = look()
        if found:
            return found
        expect(time.monotonic() < deadline_s, "The service ran out of time.")
        time.sleep(0.5)


def robots(bench):
    """Four robots that ask together wait for each other, but never for more than three others."""
    policy, _ = known_policy(bench, 20)
    record = bench.vlaprof("run", *policy, "--robots", 4, "--rate", 10, *SHORT_RUN)
    summary = note_the_headline(bench, record)
    expect(19 <= summary["latency_p95_ms"] <= 90, "L95 is not between one request's time and four.")


def jax_policy(bench):
    """JAX takes three quarters of the card unless it is told not to, and returns before its work is done."""
    weights_mib = 1024 if bench.is_gpu else 64
    record = bench.vlaprof("run", POLICIES / "with_jax.py", "--option", f"weights_mib={weights_mib}", *SHORT_RUN)
    summary = note_the_headline(bench, record)
    stages_ms = record["samples"]["stage_ms"]
    expect(weights_mib / 1024 < summary["peak_memory_gib"] < 6, "M is not that of the weights and a runtime.")
    expect(sum(stages_ms["model"]) > sum(stages_ms["postprocess"]), "The model's time was given to another stage.")


def compiled_with_cuda_graphs(bench):
    record = bench.vlaprof("run", POLICIES / "compiled.py", "--breakdown", *SHORT_RUN, limit_s=150)
    note_the_headline(bench, record)
    bench.figures["first_request_ms"] = record["samples"]["launches"][0]["first_request_ms"]
    expect(max(record["samples"]["request_ms"]) < 1000, "It compiled during the timed requests.")
    if bench.is_gpu:
        gpu = note_the_gpus_activity(bench, record["breakdown"])
        expect(gpu["graph_launches"] >= 1, "The breakdown saw no CUDA graph.")


CASES = [breakdown, ab_with_a_known_change, sweep, job, robots, jax_policy, compiled_with_cuda_graphs, ab_of_the_demo]
