"""Checks that the run finished, and on what the policy was given."""

import math

from vlaprof.profiler.record.checks.outcome import Outcome, fail, passed, skipped, warn
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.reasons import all_of, because
from vlaprof.profiler.record.schema import Evidence
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.protocols.protocol import describe_cameras


def finished(evidence: Evidence) -> Outcome:
    if evidence.fault:
        return fail(Finding.FAULT, fault=evidence.fault)
    return passed(Finding.FINISHED)


def inputs(evidence: Evidence) -> Outcome:
    sources, protocol = evidence.workload.sources, evidence.protocol
    if not sources:
        return skipped()
    if sources["cameras"] != "default" or protocol.frames or protocol.episodes:
        return passed(Finding.CAMERAS_STATED)
    return warn(Finding.DEFAULT_CAMERAS, cameras=describe_cameras(protocol.cameras or {}))


def settings(evidence: Evidence) -> Outcome:
    sources = evidence.workload.sources
    if not sources:
        return skipped()
    unconfirmed = [key for key in ("precision", "integration_steps") if sources[key] == "declared"]
    if not unconfirmed:
        return passed(Finding.SETTINGS_CONFIRMED)
    if evidence.policy.kind == "server":
        return warn(Finding.SERVER_DID_NOT_CONFIRM, settings=" or ".join(unconfirmed))
    return warn(Finding.POLICY_DID_NOT_CONFIRM, settings=" or ".join(unconfirmed))


def policy(evidence: Evidence) -> Outcome | None:
    if not evidence.policy.warnings:
        return None
    return warn(Finding.POLICY_WARNS, warnings=" ".join(evidence.policy.warnings))


def speedups(evidence: Evidence) -> Outcome | None:
    if not evidence.server.speedups:
        return None
    for speedup in evidence.server.speedups:
        if speedup.plain_calls:
            return warn(Finding.SPEEDUP_SKIPPED, calls=speedup.plain_calls, speedup=speedup.name)
    return passed(Finding.SPEEDUPS_APPLIED)


def frames(evidence: Evidence) -> Outcome | None:
    own_frames = evidence.workload.own_frames
    if not own_frames:
        return None
    requests = evidence.protocol.requests or 0
    if own_frames > requests:
        return warn(Finding.FRAMES_LEFT_UNSENT, requests=requests, frames=own_frames)
    return passed(Finding.ALL_FRAMES_SENT, frames=own_frames)


def episodes(evidence: Evidence) -> Outcome | None:
    replay = evidence.workload.replay
    if replay is None:
        return None
    sent = because(
        Finding.EPISODES_SENT, observations=replay.observations, sent=len(replay.names), episodes=replay.episodes
    )
    is_scored = len(evidence.samples.request_ms) >= LEAST_SCORED_REQUESTS
    if is_scored and len(replay.names) < replay.least_episodes:
        return Outcome("fail", all_of([sent, because(Finding.TOO_FEW_EPISODES, least=replay.least_episodes)]))
    doubts = []
    if replay.all_requests is None:
        if len(replay.names) < replay.episodes:
            doubts.append(because(Finding.ONLY_THE_FIRST_EPISODES))
    elif len(replay.names) < replay.episodes and replay.observations < replay.all_requests:
        doubts.append(because(Finding.EPISODES_SAMPLED, requests=replay.all_requests))
    if replay.resized:
        doubts.append(because(Finding.IMAGES_RESIZED, cameras=" and ".join(replay.resized)))
    if doubts:
        return Outcome("warn", all_of([sent, *doubts]))
    return Outcome("pass", sent)


def instructions(evidence: Evidence) -> Outcome | None:
    episode_requests = evidence.workload.episode_requests
    if not episode_requests:
        return None
    stated = len(evidence.protocol.instructions())
    sent = math.ceil((evidence.protocol.requests or 0) / episode_requests)
    if sent < stated:
        return warn(
            Finding.INSTRUCTIONS_LEFT_UNSENT, sent=sent, instructions=stated, requests=stated * episode_requests
        )
    return passed(Finding.ALL_INSTRUCTIONS_SENT, instructions=stated)
