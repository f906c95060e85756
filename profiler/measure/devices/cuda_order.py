"""Run as a script that prints the UUIDs of the GPUs that CUDA sees, in CUDA's order.

It is a process of its own because CUDA reads its variables only once, and cannot be stopped again.
"""

import ctypes
import uuid


def _print_uuids() -> None:
    """Each call of CUDA's returns 0 if it succeeds."""
    cuda = ctypes.CDLL("libcuda.so.1")
    count = ctypes.c_int()
    if cuda.cuInit(0) != 0 or cuda.cuDeviceGetCount(ctypes.byref(count)) != 0:
        raise SystemExit(1)
    # Only the second version tells the slices of a MIG card apart.
    read_uuid = getattr(cuda, "cuDeviceGetUuid_v2", cuda.cuDeviceGetUuid)
    device = ctypes.c_int()
    answer = ctypes.create_string_buffer(16)
    for ordinal in range(count.value):
        if cuda.cuDeviceGet(ctypes.byref(device), ordinal) != 0 or read_uuid(answer, device) != 0:
            raise SystemExit(1)
        print(uuid.UUID(bytes=answer.raw))


if __name__ == "__main__":
    _print_uuids()
