"""The policies that `vlaprof reference` builds, and the published sizes that a build is held to.

docs/reference.md has the sources.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReferencePolicy:
    published_parameters: int
    weights_gb: float
    """Roughly, to tell before building it whether it can fit."""
    parameter_tolerance: int = 0


# Each name is LeRobot's for the policy's type.
REFERENCE_POLICIES = {
    "act": ReferencePolicy(51_613_582, weights_gb=0.2),
    "diffusion": ReferencePolicy(262_709_026, weights_gb=1.2),
    "smolvla": ReferencePolicy(450_046_176, weights_gb=0.9),
    "pi0": ReferencePolicy(4_028_019_472, weights_gb=8.9),
    "pi05": ReferencePolicy(4_143_404_816, weights_gb=9.4),
    # Only its size in fp32 is published, and the files' headers are part of that.
    "lingbot_vla_v2": ReferencePolicy(25_503_889_772 // 4, weights_gb=12.8, parameter_tolerance=100_000),
}


def backbone_folder_name(checkpoint_folder_name: str) -> str:
    """The stand-in for a policy's base model is beside its checkpoint, as it is no part of W."""
    return f"{checkpoint_folder_name}-backbone"
