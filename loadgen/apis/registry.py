"""The APIs by name."""

from collections.abc import Mapping

from vlaprof.common.errors import InputError
from vlaprof.common.validation import suggest
from vlaprof.loadgen.apis.base import Api
from vlaprof.loadgen.apis.gr00t import Gr00t
from vlaprof.loadgen.apis.lerobot import LeRobot
from vlaprof.loadgen.apis.openpi import LingBot, OpenPi, SgLang, StarVla, VllmOmni
from vlaprof.loadgen.apis.openvla import OpenVla
from vlaprof.loadgen.apis.openwam import OpenWam
from vlaprof.loadgen.apis.triton import Triton
from vlaprof.loadgen.apis.vla_eval import VlaEval
from vlaprof.loadgen.apis.xpolicylab import XPolicyLab

APIS: dict[str, type[Api]] = {
    "openpi": OpenPi,
    "vllm-omni": VllmOmni,
    "sglang": SgLang,
    "roboarena": OpenPi,
    "xpolicylab": XPolicyLab,
    "lerobot": LeRobot,
    "lingbot": LingBot,
    "starvla": StarVla,
    "openwam": OpenWam,
    "gr00t": Gr00t,
    "openvla": OpenVla,
    "vla-eval": VlaEval,
    "triton": Triton,
}


def open_api(name: str, url: str, options: Mapping[str, str]) -> Api:
    if name not in APIS:
        raise InputError(f"There is no API '{name}'{suggest(name, APIS)}.")
    return APIS[name](url, options)
