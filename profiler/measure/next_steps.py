"""What a breakdown suggests trying next."""

from collections.abc import Iterator

from vlaprof.protocols.breakdown import Breakdown, GpuActivity, Part

_MOST_STEPS = 3
_LARGE_PART_SHARE = 0.2
_LARGE_OUTSIDE_SHARE = 0.3
_CALLS_OF_A_LOOP = 4


def next_steps(found: Breakdown, on_gpu: bool) -> list[str]:
    if not found.request_ms:
        return []
    steps: list[str] = []
    if found.gpu:
        steps += _for_an_idle_gpu(found.gpu)
    for part in sorted(found.parts, key=lambda part: part.ms, reverse=True):
        share = part.ms / found.request_ms
        if share > _LARGE_PART_SHARE:
            steps += _for_a_large_part(part, share, found, on_gpu)
    outside_share = (found.outside_modules_ms or 0) / found.request_ms
    if outside_share > _LARGE_OUTSIDE_SHARE and any(row.kind == "module" for row in found.modules):
        steps.append(
            f"{outside_share:.0%} of a request is outside any module: put record_function spans around that code to "
            "see it."
        )
    return steps[:_MOST_STEPS]


def _for_an_idle_gpu(gpu: GpuActivity) -> Iterator[str]:
    if gpu.idle_share > 0.3 and gpu.kernels > 100 and not gpu.graph_launches:
        yield f"The GPU is idle for {gpu.idle_share:.0%} of a request, over {gpu.kernels:,} launches: try CUDA graphs."
    if gpu.idle_share > 0.1 and gpu.synchronisations and gpu.synchronisations[0].calls > 3:
        worst = gpu.synchronisations[0]
        yield f"The CPU waits for the GPU {worst.calls} times a request at {worst.place}: keep that on the GPU."


def _for_a_large_part(part: Part, share: float, found: Breakdown, on_gpu: bool) -> Iterator[str]:
    takes = f"{part.path} takes {share:.0%} of a request"
    if part.path in ("preprocess", "postprocess"):
        remedy = "doing less there, or doing it on the GPU" if on_gpu else "doing less there"
        yield f"{takes}: try {remedy}."
        return
    is_a_loop = part.calls >= _CALLS_OF_A_LOOP
    is_fp32 = (part.fp32_share or 0) > 0.5
    uses_graphs = found.gpu is not None and found.gpu.graph_launches > 0
    if is_a_loop:
        yield f"{takes}, in {part.calls:g} calls: if those are denoising steps, try fewer with `vlaprof ab`."
    if part.bound == "launch" and not uses_graphs:
        yield f"{takes}, and is held back by starting {part.operators:,} small operators: try torch.compile."
    elif part.bound == "memory":
        yield f"{takes}, and is held back by reading memory: try {'bf16' if is_fp32 else 'quantised'} weights."
    elif part.bound == "compute" and not is_a_loop:
        remedy = "bf16, or a smaller input" if is_fp32 else "a smaller input"
        yield f"{takes}, and is held back by arithmetic: try {remedy}, such as fewer images."
    elif part.bound == "other":
        yield f"{takes}, which its arithmetic, memory and launches do not explain: look in the trace for waits."
