"""Runs the fake GPU's policies in this process, where the fake driver is installed."""

from pathlib import Path

from vlaprof.profiler.jobs import worker
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.record.store import read_record
from vlaprof.profiler.spec.run import Spec

POLICY = Path(__file__).with_name("gpu_policy") / "policy.py"


def on_measuring(action):
    return lambda step: step.kind == "phase" and step.text == "Measuring" and action()


def run(listener=None, **settings):
    outcome = worker.run(Order(spec=Spec(**settings)), listener or (lambda _: None))
    assert read_record(outcome.record_path) == outcome.record
    return outcome


def measure(function="load", device="auto", requests=10, progress=None, shared_gpu=False, limits=None, **options):
    settings = {"requests": requests, "warmup": 2, "device": device, "shared_gpu": shared_gpu, **(limits or {})}
    return run(progress, policy=f"{POLICY}:{function}", options=options, **settings)


def status_of(record, name):
    return next(check.status for check in record.checks if check.name == name)
