"""Says where a settings file is unconfirmed, or is used with something other than what it was measured with."""

from collections.abc import Collection

from vlaprof.profiler.record.schema import Device
from vlaprof.profiler.spec.settings_file import SettingsOrigin


def confirmation_warnings(origin: SettingsOrigin | None) -> list[str]:
    if origin is None or origin.measured_with.confirmed is not False:
        return []
    return [
        f"The settings in {origin.path} are unconfirmed, so they may be no faster, or move the actions too far. "
        "Run `vlaprof optimize` again with more time, on a quiet machine."
    ]


def device_warnings(origin: SettingsOrigin | None, device: Device, cores: int) -> list[str]:
    if origin is None:
        return []
    measured = origin.measured_with
    if measured.device and measured.device != device.model:
        difference = f"on {measured.device}, and this device is {device.model}"
    elif measured.cores and measured.cores != cores and device.kind == "cpu":
        difference = f"with a core count of {measured.cores}, and here it is {cores}"
    else:
        return []
    return [
        f"The settings in {origin.path} were measured {difference}. They may be slower here, or give other actions. "
        "Run `vlaprof optimize` on this device."
    ]


def weights_warnings(origin: SettingsOrigin | None, hashes: Collection[str]) -> list[str]:
    """`hashes` are those of the weight files in use. There are none if it is not known which those are."""
    if origin is None or not origin.measured_with.weights:
        return []
    if not hashes:
        return [
            f"It is not known which weights the policy loaded, so they may not be those that {origin.path} was "
            "measured with. Name them as the checkpoint to have that checked."
        ]
    if set(hashes) == {each.sha256 for each in origin.measured_with.weights}:
        return []
    return [
        f"The settings in {origin.path} were measured with other weights, so nothing shows that they leave these "
        "weights' actions as they are. Run `vlaprof optimize` with these weights."
    ]
