"""How long this process took to get to its measurement."""

import sys
import time

import psutil

_LONGEST_START_S = 15.0


def own_start_s() -> float:
    """A command or a worker spends it on imports. An older process has done other work, and has no start to count."""
    created_s = psutil.Process().create_time()
    age_s = time.time() - created_s
    if sys.platform == "linux":
        # There, the time of the boot is known only to the second.
        age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - (created_s - psutil.boot_time())
    return age_s if 0 < age_s < _LONGEST_START_S else 0.0
