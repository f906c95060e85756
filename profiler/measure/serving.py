"""What `host` and `load_policy` both do before a policy drives a robot."""

from pathlib import Path

from vlaprof.common.folders import expand_home
from vlaprof.loadgen.observations.inputs import FixedInputs
from vlaprof.profiler.measure.devices.machine import usable_cores
from vlaprof.profiler.measure.policy_source import NamedPolicy
from vlaprof.profiler.measure.settings_fit import confirmation_warnings, device_warnings, weights_warnings
from vlaprof.profiler.measure.weights.declared import declare
from vlaprof.profiler.measure.weights.files import remembered_sha256
from vlaprof.profiler.record.schema import Device
from vlaprof.profiler.spec.run import Spec
from vlaprof.profiler.spec.settings_file import SettingsOrigin
from vlaprof.protocols.control import Description
from vlaprof.protocols.observation import Observation
from vlaprof.protocols.protocol import Protocol

# The speed-ups are applied in the first request, and some runtimes go on tuning themselves in the next two.
_WARM_UP_REQUESTS = 3


def check_checkpoints(policy: NamedPolicy) -> None:
    """Refuses damaged weights before a long load."""
    for checkpoint in policy.source.checkpoints:
        declare(Path(checkpoint))


def warm_up_observations(protocol: Protocol) -> list[Observation]:
    inputs = FixedInputs(protocol)
    return [inputs.warmup(index) for index in range(_WARM_UP_REQUESTS)]


def serving_warnings(spec: Spec, policy: NamedPolicy, description: Description, device: Device) -> list[str]:
    origin = spec.settings
    warnings = confirmation_warnings(origin) + device_warnings(origin, device, usable_cores())
    if origin and origin.measured_with.weights:
        warnings += weights_warnings(origin, _hashes_in_use(origin, policy, description))
    return warnings


def _hashes_in_use(origin: SettingsOrigin, policy: NamedPolicy, description: Description) -> set[str]:
    """Empty if they are not known. Nothing watches which files a served policy opens, as a measurement does."""
    measured = origin.measured_with
    measured_hashes = {each.sha256 for each in measured.weights}
    named: set[str] = set()
    for path in description.weights or policy.source.checkpoints:
        named.update(remembered_sha256(file) for file in declare(Path(path)).counted)
    if named >= measured_hashes:
        # The measurement saw that the other files of this checkpoint are not loaded.
        return measured_hashes
    if named and named.isdisjoint(measured_hashes):
        return named
    # The policy finds some weights by itself. The same code with the same options finds them in the same places.
    has_the_same_code = policy.describe().file_sha256 == measured.policy_sha256
    unnamed = [expand_home(each.path) for each in measured.weights if each.sha256 not in named]
    if has_the_same_code and not origin.options_overridden and all(file.is_file() for file in unnamed):
        return named | {remembered_sha256(file) for file in unnamed}
    return named - measured_hashes
