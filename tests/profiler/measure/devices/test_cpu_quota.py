import pytest

from vlaprof.profiler.measure.devices.machine import describe_host

V2 = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = "37 36 0:33 {} /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
CPUSET = "39 36 0:35 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"


def v1(folder, quota_us):
    return {f"{folder}/cpu.cfs_quota_us": quota_us, f"{folder}/cpu.cfs_period_us": 100000}


CASES = {
    "v2 in a container": ("0::/", V2, {"cpu.max": "150000 100000"}, 1.5),
    "v2 without a limit": ("0::/a", V2, {"a/cpu.max": "max 100000"}, None),
    "v2 with a lower limit around it": (
        "0::/pod/box:1/task",
        V2,
        {"pod/cpu.max": "25000 50000", "pod/box:1/cpu.max": "200000 100000", "other/cpu.max": "1000 100000"},
        0.5,
    ),
    "v2 outside the mounted part": ("0::/../other", V2, {"cpu.max": "100000 100000"}, None),
    "v1 in a container": ("4:cpu,cpuacct:/docker/a", V1.format("/docker/a"), v1("cpu,cpuacct", 200000), 2),
    "v1 nested, beside v2": (
        "5:cpuset:/b\n4:cpu,cpuacct:/a/b\n0::/",
        CPUSET + V1.format("/") + V2,
        v1("cpu,cpuacct/a", 50000) | v1("cpu,cpuacct/a/b", -1) | v1("cpuset/a", 1000),
        0.5,
    ),
    "v1 with a space": ("4:cpu,cpuacct:/a b/c", V1.format(r"/a\040b"), v1("cpu,cpuacct/c", 300000), 3),
    "v1 without a limit": ("4:cpu,cpuacct:/", V1.format("/"), v1("cpu,cpuacct", -1), None),
    "no control groups": ("", "", {}, None),
}


@pytest.mark.parametrize(("groups", "mounts", "files", "cores"), CASES.values(), ids=CASES)
def test_the_quota_is_the_lowest_of_the_groups_that_hold_the_process(fake_root, groups, mounts, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}).items():
        (fake_root / name).parent.mkdir(parents=True, exist_ok=True)
        (fake_root / name).write_text(f"{text}\n")
    assert describe_host().cpu_quota_cores == cores
