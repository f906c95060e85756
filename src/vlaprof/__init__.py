"""Measures the weight size W, peak memory M and 95th-percentile latency L95 of a robot policy.

record = vlaprof.measure("policy.py", checkpoint="runs/last")
record.summary.latency_p95_ms
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vlaprof.common.errors import CheckError, InputError, PolicyError, VlaprofError
    from vlaprof.control_loop.recorder import Loop, loop
    from vlaprof.in_process import LoadedPolicy, load_policy
    from vlaprof.profiler.api import ab, attach, compare, load, measure, optimize, sign, table, verify
    from vlaprof.profiler.compare.comparison import Comparison
    from vlaprof.profiler.record.record import Record

__version__ = "0.3.0"
__all__ = [
    "CheckError", "Comparison", "InputError", "LoadedPolicy", "Loop", "PolicyError", "Record", "VlaprofError",
    "ab", "attach", "compare", "load", "load_policy", "loop", "measure", "optimize", "sign", "table", "verify",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Imports on first use, so that `import vlaprof` costs nothing."""
        if name not in __all__:
            raise AttributeError(f"module 'vlaprof' has no attribute '{name}'")
        module = "vlaprof.profiler.api"
        if name.endswith("Error"):
            module = "vlaprof.common.errors"
        elif name in ("LoadedPolicy", "load_policy"):
            module = "vlaprof.in_process"
        elif name in ("Loop", "loop"):
            module = "vlaprof.control_loop.recorder"
        return getattr(importlib.import_module(module), name)

    def __dir__() -> list[str]:
        return __all__
