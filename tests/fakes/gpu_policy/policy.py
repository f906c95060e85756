"""Policies of known memory on the fake GPU. With the context's 0.5 GiB, `load` needs 3 GiB."""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

GIB = 2**30
SPIKE_AT_REQUEST = 60


class TorchPolicy:
    def __init__(self, options):
        import torch

        self.cuda, self.options, self.requests = torch.cuda, options, 0
        self.cuda.uuid = options.get("uuid")
        self.cuda.allocate(self.size("weights", 2))
        self.use(self.size("load_temporary"))
        self.cuda.reserved_peak = self.cuda.reserved = self.cuda.reserved + self.size("load_slack")
        self.cuda.on_second_gpu = self.size("second_gpu")
        self.cuda.report()
        self.tally = Path(options.get("tally", os.devnull)).open("wb", buffering=0)  # noqa: SIM115
        if "device_map" in options:
            sys.modules["accelerate"], self.model = SimpleNamespace(), torch.nn.Module()
            self.model.hf_device_map = {"vision": 0, "language": options["device_map"]}

    def size(self, key, default=0):
        return int(float(self.options.get(key, default)) * GIB)

    def use(self, size):
        self.cuda.allocate(size)
        self.cuda.allocate(-size)

    def infer(self, observation):
        started_s = time.perf_counter()
        self.requests += 1
        self.tally.write(b".")
        self.cuda.keep_a_workspace()
        self.use(self.size("activations", 0.5))
        if self.requests == SPIKE_AT_REQUEST and "torch_spike" in self.options:
            self.use(self.size("torch_spike"))
            self.cuda.empty_cache()
        if self.requests == SPIKE_AT_REQUEST and "outside_spike" in self.options:
            for size in (self.size("outside_spike"), 0):
                self.cuda.outside = size
                self.cuda.report()
                time.sleep(1 if size else 0.1)
        self.cuda.busy_until_s = time.perf_counter() + float(self.options.get("kernel_s", 0))
        time.sleep(float(self.options.get("sleep_s", 0)))
        if self.requests == 1:
            time.sleep(float(self.options.get("first_request_s", 0)))
        if "spans" in self.options:
            with Path(self.options["spans"]).open("a") as spans:
                print(started_s, time.perf_counter(), file=spans)
        return np.zeros((8, 7))


class IdlePolicy:
    def infer(self, observation):
        return np.zeros((8, 7))


def load(settings):
    assert settings.device == "cuda:0"
    return TorchPolicy(settings.options)


def spared_the_probes(settings):
    policy = TorchPolicy(settings.options)
    policy.describe = lambda: {"action_queue": False}
    return policy


def sees_both_gpus(settings):
    os.environ["CUDA_VISIBLE_DEVICES"] = "0,1"
    return TorchPolicy(settings.options)


def ignores_its_device(settings):
    return TorchPolicy({"uuid": "GPU-somewhere"})


def stays_on_the_cpu(settings):
    return IdlePolicy()


def bare_context(settings):
    import torch

    torch.cuda.start()
    return IdlePolicy()


def falls_back_to_the_cpu(settings):
    import torch

    torch.cuda.available, torch.version.cuda = False, None
    return IdlePolicy()


def jax(settings):
    """Needs 7 GiB, and takes 18 unless preallocation is off."""
    if "preallocate" in settings.options:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "true"
    held = (7 if os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") == "false" else 18) * GIB
    partial = Path(os.environ["FAKE_LEDGER"], "partial")
    partial.write_text(f"{os.environ['CUDA_VISIBLE_DEVICES']} {held}")
    partial.replace(partial.with_name(str(os.getpid())))
    stats = {"peak_bytes_in_use": 4 * GIB} | ({"pool_bytes": held - GIB} if "pool" in settings.options else {})
    stats = None if "platform_allocator" in settings.options else stats
    device = SimpleNamespace(platform="gpu", device_kind="Fake", memory_stats=lambda: stats)
    sys.modules["jax"] = SimpleNamespace(local_devices=lambda: [device], block_until_ready=lambda output: output)
    sys.modules["jax._src.xla_bridge"] = SimpleNamespace(_backends={"cuda": None})
    return IdlePolicy()
