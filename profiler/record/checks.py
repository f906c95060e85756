"""The checks, as pure functions of the evidence, so that `verify` can make them again.

A rule returns nothing where it does not apply, and `skipped` where it had nothing to go on. Over several launches a
check keeps its worst outcome.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median

from vlaprof.profiler.record.cadence import pacing
from vlaprof.profiler.record.readings import Launch, Replies
from vlaprof.profiler.record.schema import Check, CheckStatus, Evidence
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS, Figure
from vlaprof.profiler.record.statistics import percentile
from vlaprof.protocols.protocol import describe_cameras

_SEVERITY: tuple[CheckStatus, ...] = ("skipped", "pass", "warn", "fail")
_DRIFT_SHARE, _DRIFT_FLOOR_MS, _LEAST_FOR_DRIFT = 0.1, 0.5, 40
_LAUNCH_SPREAD_SHARE = 0.15
_LEAST_OWN_DELAY_MS = 5.0
_GROWTH_FLOOR_BYTES = 8 * 2**20
# NVML's clock event reasons. The power cap is left out, as it is ordinary under load.
_THROTTLING = {0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat (hardware)", 0x80: "the power brake"}
_DEBUG_VARIABLES = {
    "CUDA_LAUNCH_BLOCKING": "makes the CPU wait for every kernel",
    "PYTORCH_NO_CUDA_MEMORY_CACHING": "makes torch ask the driver for every tensor",
}
# Over its pool, a process holds a context and libraries.
_BESIDE_A_POOL_BYTES = 2 * 2**30
_INDIRECT_METHODS = {
    "nvml_inferred_process": "The driver lists other IDs than ours, so M is of the one process that came and went "
    "with the server.",
    "nvml_device_difference": "The driver gives no figure by process, so M is the growth of the whole device's use.",
    "nvmap_growth": "M is the growth of NvMapMemUsed, which covers the whole system.",
}

_Outcome = tuple[CheckStatus, str]
_NOT_REACHED: _Outcome = ("skipped", "The run did not get far enough for this check.")


@dataclass(frozen=True)
class _Rule:
    judge: Callable[[Evidence], _Outcome | None]
    withholds: tuple[Figure, ...]


RULES: dict[str, _Rule] = {}


def run_checks(evidence: Evidence) -> list[Check]:
    outcomes = {name: outcome for name, rule in RULES.items() if (outcome := rule.judge(evidence))}
    return [
        Check(name=name, status=status, detail=detail, withholds=RULES[name].withholds if status == "fail" else ())
        for name, (status, detail) in outcomes.items()
    ]


def _check(*withholds: Figure) -> Callable[[Callable[[Evidence], _Outcome | None]], None]:
    """Adds a rule under its function's name. Its failure makes the given figures wrong."""
    return lambda judge: RULES.update({judge.__name__: _Rule(judge, withholds)})


def _launch_check(*withholds: Figure) -> Callable[[Callable[[Evidence, Launch, list[float]], _Outcome | None]], None]:
    """The same for a rule on each launch that was timed to its end, with its round trips."""

    def add(judge: Callable[[Evidence, Launch, list[float]], _Outcome | None]) -> None:
        def worst(evidence: Evidence) -> _Outcome | None:
            samples = evidence.samples
            pairs = zip(samples.launches, samples.by_launch(samples.request_ms), strict=True)
            outcomes = [judge(evidence, launch, request_ms) for launch, request_ms in pairs if launch.memory]
            return max(
                filter(None, outcomes),
                key=lambda each: _SEVERITY.index(each[0]),
                default=None if outcomes else _NOT_REACHED,
            )

        RULES[judge.__name__] = _Rule(worst, withholds)

    return add


def _warning(text: str | None, otherwise: str) -> _Outcome:
    return ("warn", text) if text else ("pass", otherwise)


@_check()
def finished(evidence: Evidence) -> _Outcome:
    return ("fail", evidence.fault) if evidence.fault else ("pass", "Every request got a valid reply.")


@_check()
def weight_files(evidence: Evidence) -> _Outcome:
    if not (files := evidence.weights.files):
        return "skipped", "No weight file is known."
    if pickles := [file.path.rpartition("/")[2] for file in files if file.is_pickle]:
        more = f" The same goes for {len(pickles) - 1} more." * (len(pickles) > 1)
        return "warn", f"{pickles[0]} is a pickle, so W includes any optimizer state or EMA copy inside it.{more}"
    return "pass", f"{len(files)} counted, {len(evidence.weights.skipped)} skipped."


@_check()
def inputs(evidence: Evidence) -> _Outcome:
    if not (sources := evidence.workload.sources):
        return _NOT_REACHED
    if sources["cameras"] != "default" or evidence.protocol.frames or evidence.protocol.episodes:
        return "pass", "The cameras were stated."
    cameras = describe_cameras(evidence.protocol.cameras or {})
    return "warn", (
        f"Nobody stated the policy's cameras, so it was sent a default ({cameras}). "
        "Image size changes latency, so give your robot's with --protocol."
    )


@_check()
def settings(evidence: Evidence) -> _Outcome:
    if not (sources := evidence.workload.sources):
        return _NOT_REACHED
    if not (declared := [key for key in ("precision", "integration_steps") if sources[key] == "declared"]):
        return "pass", "The policy confirmed what was asked of it."
    is_ours = evidence.policy.kind != "server"
    advice = "Return what is in force from describe()." if is_ours else "Set them in the server's own command too."
    return "warn", f"The policy did not confirm {' or '.join(declared)}, so the record has only your word. {advice}"


@_check()
def policy(evidence: Evidence) -> _Outcome | None:
    return ("warn", " ".join(evidence.policy.warnings)) if evidence.policy.warnings else None


@_check()
def frames(evidence: Evidence) -> _Outcome | None:
    count, requests = evidence.workload.own_frames, evidence.protocol.requests or 0
    if count > requests:
        return "warn", f"Only the first {requests} of your {count} frames were sent. Use --requests {count}."
    return ("pass", f"All {count} frames were sent, in order.") if count else None


@_check()
def device(evidence: Evidence) -> _Outcome:
    server = evidence.server
    if evidence.workload.reply_shape is None:
        return _NOT_REACHED
    if not server.process_seen:
        return "warn", "The server's process is unknown, so nothing shows what it runs on. On its machine, pass --pid."
    unused = server.unused_gpu and f"The policy was measured on the CPU, and this machine also has {server.unused_gpu}."
    return _warning(unused, f"The policy ran on {evidence.device.uuid or evidence.device.kind}.")


@_check()
def environment(evidence: Evidence) -> _Outcome | None:
    if evidence.device.kind != "cuda":
        return None
    if evidence.workload.reply_shape is None or not evidence.server.process_seen:
        return "skipped", "The server's environment variables were not seen."
    found = [
        f"{name} is set, which {effect}. Unset it, as a robot would."
        for name, effect in _DEBUG_VARIABLES.items()
        if evidence.environment.get(name, "0") not in ("", "0")
    ]
    return _warning(" ".join(found), "No debugging variable slows the runtime.")


@_check()
def gpu_sharing(evidence: Evidence) -> _Outcome | None:
    others = evidence.server.other_processes
    if evidence.device.kind != "cuda":
        return None
    if others and others.busy_percent is not None:
        return "warn", f"Other processes kept the GPU about {others.busy_percent}% busy, as --shared-gpu allows."
    if count := max((launch.gpu_arrivals for launch in evidence.samples.launches), default=0):
        return (
            "warn",
            f"{count} other process{'es' * (count > 1)} came onto the GPU in the run, and may have slowed it.",
        )
    if others and others.held_bytes is not None:
        doing = "and were mostly idle" if others.has_sensor else "and the driver does not say how busy they are"
        return (
            "warn",
            f"Other processes, such as a display, hold {others.held_bytes / 2**30:.2f} GiB of the GPU, {doing}.",
        )
    return ("pass", "Nothing else kept the GPU busy.") if others else ("skipped", "NVML is not available.")


@_launch_check()
def warmup(evidence: Evidence, launch: Launch, _: list[float]) -> _Outcome:
    if launch.steady_after_warmup:
        return "pass", "Latency was steady before timing began."
    if (least := evidence.protocol.warmup) < 4:
        return "warn", f"A warm-up of {least} cannot show that latency is steady. Use --warmup 4 or more."
    return "warn", f"Latency was still changing when the warm-up gave up. {_settling_advice(evidence, launch)}"


@_launch_check("latency_p95_ms")
def action_queue(_: Evidence, launch: Launch, __: list[float]) -> _Outcome:
    match launch.replies:
        case Replies(origin="queue", queue_period=period):
            return "fail", (
                f"Most requests ran no model{f' (only 1 in {period} did)' if period else ''}: the policy answers from "
                "an action queue that was not reset. Have it return a fresh chunk for every request. In a policy file "
                "you can instead add a reset() that empties the queue, and return action_queue: True from describe(). "
                "If a model does run in every request, return action_queue: False."
            )
        case Replies(origin="emptied_queue"):
            return "pass", "The policy answers from an action queue, so it was reset, untimed, before every request."
        case Replies(origin="model"):
            return "pass", "Each reply follows its own observation, so none comes from a queue."
    return ("pass", "Neither the replies nor their timings show a queue.") if launch.replies else _NOT_REACHED


@_launch_check("latency_p95_ms")
def fresh_replies(_: Evidence, launch: Launch, __: list[float]) -> _Outcome:
    if launch.replies is None:
        return _NOT_REACHED
    if launch.replies.origin == "background":
        return "fail", (
            "The policy answers at once with actions that it computed in the background from an earlier "
            "observation, so the round trip does not include the model. Measure a version that waits for the model."
        )
    if launch.replies.origin == "cache":
        return "fail", (
            "The policy ran its model only the first time that it saw each of your frames, and then answered from a "
            "cache. Give it at least as many different frames as there are requests, or leave out `frames`."
        )
    if 2 * launch.replies.repeats <= launch.requests:
        return "pass", "Replies changed with the observations."
    # Only a warning, since a timing stub or a model with coarse actions repeats itself too.
    return "warn", (
        f"{launch.replies.repeats} of {launch.requests} replies repeated the one before, though the observations "
        "differed. If they come from a cache, L95 is not the model's."
    )


@_launch_check("latency_p95_ms")
def whole_episodes(_: Evidence, launch: Launch, __: list[float]) -> _Outcome | None:
    if launch.ends_unlike_whole_episodes:
        return "fail", _ended_inside_an_episode(launch, "latency changes")
    return ("pass", "Nothing shows that the rest of an episode would differ.") if launch.episode_requests else None


@_launch_check("peak_memory_gib")
def episode_memory(_: Evidence, launch: Launch, __: list[float]) -> _Outcome | None:
    is_short = launch.requests < (launch.episode_requests or 0)
    return ("fail", _ended_inside_an_episode(launch, "memory grows")) if is_short and _keeps_growing(launch) else None


def _ended_inside_an_episode(launch: Launch, change: str) -> str:
    length = launch.episode_requests or 1
    return (
        f"The policy's {change} in the course of an episode, and the run ended {launch.requests % length} requests "
        f"into one of {length}. Measure whole episodes with --requests {-(-launch.requests // length) * length}, or "
        "set the protocol's episode_steps to your task's."
    )


@_check("peak_memory_gib")
def offloading(evidence: Evidence) -> _Outcome | None:
    if not (places := evidence.server.offloaded_to):
        return None
    return "fail", (
        f"The model's device_map put some layers on the {' and '.join(places)}, so the GPU holds only a part of what "
        "it needs. Load it wholly onto settings.device, with a lower --precision if need be."
    )


@_launch_check("peak_memory_gib")
def preallocation(evidence: Evidence, launch: Launch, _: list[float]) -> _Outcome | None:
    """A share of the card proves nothing alone: a runtime that takes that share must be loaded too."""
    held_bytes, total_bytes = launch.memory and launch.memory.peak_bytes(), evidence.device.memory_bytes
    if evidence.device.kind != "cuda" or not held_bytes or not total_bytes:
        return None
    is_ours = evidence.policy.kind != "server"
    for share, turned_off, advice in _pools(evidence, bool(launch.memory and launch.memory.jax) or not is_ours):
        beside_bytes = held_bytes - 0.98 * share * total_bytes
        # Another's server may turn its pool on again from inside, which shows only in its size.
        if beside_bytes >= 0 and (not turned_off or (not is_ours and beside_bytes <= _BESIDE_A_POOL_BYTES)):
            return "fail", f"The server took {held_bytes / 2**30:.1f} GiB as a pool, whatever it needs. {advice}"
    return None


def _pools(evidence: Evidence, jax_may_run: bool) -> Iterator[tuple[float, bool, str]]:
    """For each loaded runtime that preallocates: its share, whether that is turned off, and how to turn it off."""
    variables, runtimes = (
        {name: value.lower() for name, value in evidence.environment.items()},
        evidence.server.runtimes,
    )
    if "jax" in runtimes and jax_may_run:
        share = variables.get("XLA_CLIENT_MEM_FRACTION") or variables.get("XLA_PYTHON_CLIENT_MEM_FRACTION") or ""
        turned_off = variables.get("XLA_PYTHON_CLIENT_PREALLOCATE") in ("false", "0")
        advice = "Start it with XLA_PYTHON_CLIENT_PREALLOCATE=false, and see that its code does not change that."
        yield float(share) if re.fullmatch(r"\d*\.?\d+", share) else 0.75, turned_off, advice
    if "tensorflow" in runtimes:
        yield 0.9, variables.get("TF_FORCE_GPU_ALLOW_GROWTH") == "true", "Start it with TF_FORCE_GPU_ALLOW_GROWTH=true."
    if {"vllm", "tensorrt_llm"} & set(runtimes):
        yield 0.9, False, "Size the engine's cache for one request."


@_launch_check()
def memory_basis(_: Evidence, launch: Launch, __: list[float]) -> _Outcome:
    if not launch.memory or launch.memory.peak_bytes() is None:
        return "skipped", "M is absent."
    held = "This server's cache cannot be released, so M includes whatever loading left in it."
    return _warning(held * (launch.memory_basis == "held"), "The cache was released before measuring.")


@_launch_check()
def memory_method(_: Evidence, launch: Launch, __: list[float]) -> _Outcome:
    if not launch.memory or launch.memory.peak_bytes() is None:
        return "skipped", "M is absent."
    return _warning(_INDIRECT_METHODS.get(launch.memory.method or ""), "M was read for the server's own processes.")


@_launch_check()
def memory_growth(_: Evidence, launch: Launch, __: list[float]) -> _Outcome:
    if not launch.memory or launch.memory.absent or len(held := launch.memory.held_bytes) < 3:
        return "skipped", "There are too few readings of memory to show growth."
    grown = (
        f"Memory grew by {(held[-1] - held[0]) / 2**20:,.0f} MiB through the run, so a longer one may have a larger M."
    )
    return _warning(grown * _keeps_growing(launch), "Memory did not keep growing.")


def _keeps_growing(launch: Launch) -> bool:
    """Growth from each third to the next, so that neither one step nor a sawtooth counts."""
    held = launch.memory.held_bytes if launch.memory else []
    if not (third := len(held) // 3):
        return False
    first, middle, last = (min(part) for part in (held[:third], held[third:-third], held[-third:]))
    return min(middle - first, last - middle) > max(_GROWTH_FLOOR_BYTES, first // 100)


@_launch_check()
def drift(evidence: Evidence, launch: Launch, request_ms: list[float]) -> _Outcome:
    if len(request_ms) < _LEAST_FOR_DRIFT:
        return "skipped", f"It takes {_LEAST_FOR_DRIFT} requests in a launch to show a drift."
    quarter = len(request_ms) // 4
    first_ms, last_ms = median(request_ms[:quarter]), median(request_ms[-quarter:])
    if abs(last_ms - first_ms) <= max(_DRIFT_SHARE * min(first_ms, last_ms), _DRIFT_FLOOR_MS):
        return "pass", "The first and last quarters have the same median."
    advice = _settling_advice(evidence, launch)
    if last_ms > first_ms and not _host_was_busy(evidence, launch):
        advice = "Look for heat, a growing history or a busy host."
    return (
        "warn",
        f"The median went from {first_ms:,.1f} ms in a launch's first quarter to {last_ms:,.1f} in its last. {advice}",
    )


def _settling_advice(evidence: Evidence, launch: Launch) -> str:
    if _host_was_busy(evidence, launch):
        return "Other processes were using the CPU, so measure again when it is quiet."
    return "If the policy is slow to settle, raise --warmup; a host that is busy at times does this too."


def _host_was_busy(evidence: Evidence, launch: Launch) -> bool:
    others = launch.surroundings and launch.surroundings.others_cpu_cores
    return (others or 0) >= max(0.25, 0.05 * evidence.host.usable_cores)


@_launch_check()
def cpu_sharing(evidence: Evidence, launch: Launch, _: list[float]) -> _Outcome:
    if not launch.surroundings or (others := launch.surroundings.others_cpu_cores) is None:
        return "skipped", "It takes the server's process, and half a second of requests, to see who else used the CPU."
    busy = f"Other processes took {others:.1f} of the {evidence.host.usable_cores} cores. Stop them, and measure again."
    return _warning(busy * _host_was_busy(evidence, launch), "Other processes left the CPU alone.")


@_launch_check()
def throttling(evidence: Evidence, launch: Launch, _: list[float]) -> _Outcome | None:
    readings = launch.surroundings.sensors if launch.surroundings else []
    if not (masks := [each.clock_event_reasons for each in readings if each.clock_event_reasons is not None]):
        return (
            ("skipped", "The driver does not say what limits the GPU's clocks.")
            if evidence.device.kind == "cuda"
            else None
        )
    if not (causes := [cause for bit, cause in _THROTTLING.items() if any(mask & bit for mask in masks)]):
        return "pass", "Neither heat nor the power brake slowed the GPU."
    count = sum(bool(mask & sum(_THROTTLING)) for mask in masks)
    return "warn", (
        f"The GPU was slowed by {' and '.join(causes)} in {count} of {len(masks)} readings. "
        "Check its cooling and power supply."
    )


@_check()
def sample_count(evidence: Evidence) -> _Outcome:
    if evidence.fault:
        return _NOT_REACHED
    count = len(evidence.samples.request_ms)
    few = f"L95 rests on only {count} requests. D and a latency budget need {LEAST_SCORED_REQUESTS}."
    return _warning(few * (count < LEAST_SCORED_REQUESTS), f"{count} timed requests.")


@_check()
def rate(evidence: Evidence) -> _Outcome | None:
    if not (rate_hz := evidence.workload.rate_hz):
        return None
    if evidence.fault:
        return _NOT_REACHED
    behind = f"Requests fell behind {rate_hz:g} Hz. L95 is the round trip, and leaves out their wait to be sent."
    return _warning(behind * (not pacing(evidence.samples, rate_hz).kept), f"Requests kept to {rate_hz:g} Hz.")


@_check()
def episodes(evidence: Evidence) -> _Outcome | None:
    if not (replay := evidence.workload.replay):
        return None
    found = f"{replay.observations} observations from {len(replay.names)} of the {replay.episodes} episodes were sent."
    resized = f"{found} The images of {' and '.join(replay.resized)} were resized to the protocol's size."
    return _warning(resized * bool(replay.resized), found)


@_launch_check("latency_p95_ms")
def load_generator(evidence: Evidence, launch: Launch, request_ms: list[float]) -> _Outcome | None:
    if (delay_ms := launch.own_delay_ms) is None or not evidence.workload.rate_hz:
        return None
    found = f"The load generator sent 95% of the requests within {delay_ms:.1f} ms of when it could have"
    if delay_ms > max(_LEAST_OWN_DELAY_MS, 100 / evidence.workload.rate_hz):
        return "fail", f"{found}, which is too slow to stand for {evidence.workload.robots} robots. Free some cores."
    is_felt = delay_ms > max(_LEAST_OWN_DELAY_MS, 0.2 * median(request_ms))
    return _warning(f"{found}, so it lacked CPU time, and L95 includes some of that." * is_felt, f"{found}.")


@_check()
def shared_state(evidence: Evidence) -> _Outcome | None:
    if evidence.workload.robots == 1:
        return None
    shared = "all the robots share it, and so their observations mix in it. Real robots would each need their own."
    has_state = evidence.workload.reset == "every_episode"
    return _warning(f"The policy has a reset, so it keeps state; {shared}" * has_state, f"If it keeps state, {shared}")


@_check()
def robots_served(evidence: Evidence) -> _Outcome | None:
    if not (search := evidence.robot_search) or not search.trials:
        return None
    if all(trial.problem for trial in search.trials):
        return "fail", f"Not even one robot can be served: {search.trials[0].problem}."
    beyond = next((trial.problem for trial in search.trials if trial.problem), "")
    at_least = "The load generator was the limit, so the server may serve more robots than this."
    return _warning(at_least * ("load generator" in (beyond or "")), "The search found the most robots.")


@_check()
def launch_spread(evidence: Evidence) -> _Outcome | None:
    samples = evidence.samples
    if evidence.fault or len(samples.launches) < 2:
        return None
    p95s_ms = [percentile(launch, 95) for launch in samples.by_launch(samples.request_ms)]
    found = f"The launches' own p95s run from {min(p95s_ms):,.1f} to {max(p95s_ms):,.1f} ms"
    differ = max(p95s_ms) - min(p95s_ms) > max(_LAUNCH_SPREAD_SHARE * min(p95s_ms), _DRIFT_FLOOR_MS)
    return _warning(f"{found}, which widens the interval." * differ, f"{found}.")
