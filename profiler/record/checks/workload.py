"""Checks that the run finished, and on what the policy was given."""

from vlaprof.profiler.record.checks.outcome import Outcome, fail, passed, skipped, warn
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.reasons import all_of, because
from vlaprof.profiler.record.schema import Evidence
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
    if replay.resized:
        resized = because(Finding.IMAGES_RESIZED, cameras=" and ".join(replay.resized))
        return Outcome("warn", all_of([sent, resized]))
    return Outcome("pass", sent)
