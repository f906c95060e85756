"""An emulated link between the robot and the server, as people write it."""

import re

from pydantic import Field

from vlaprof.common.model import Model

_TIMES = {"us": 1e-3, "ms": 1.0, "s": 1e3}
_RATES = {
    f"{prefix}{unit}": size for prefix, size in (("k", 1e-3), ("m", 1), ("g", 1e3)) for unit in ("bit", "bit/s", "bps")
}
_KEYS = {"rtt": ("rtt_ms", _TIMES), "jitter": ("jitter_ms", _TIMES), "bandwidth": ("bandwidth_mbit", _RATES)}


class Link(Model):
    rtt_ms: float = Field(default=0, le=60_000)
    jitter_ms: float = Field(default=0, le=60_000)
    """The round trip varies by up to this much either way."""
    bandwidth_mbit: float | None = Field(default=None, gt=0)
    """In each direction, shared by all the robots."""

    @classmethod
    def parse(cls, text: str) -> "Link":
        values: dict[str, float] = {}
        for part in filter(str.strip, text.split(",")):
            match = re.fullmatch(r"(\w+)[=:](\d*\.?\d+)([a-z/]+)", re.sub(r"\s", "", part).replace("Bps", "?").lower())
            key, units = _KEYS.get(match[1] if match else "", ("", {}))
            if not match or match[3] not in units or key in values:
                raise ValueError("write it as rtt=8ms,jitter=3ms,bandwidth=50mbit, with any of the three")
            values[key] = float(match[2]) * units[match[3]]
        if not values or values.get("bandwidth_mbit") == 0 or values.get("jitter_ms", 0) > values.get("rtt_ms", 0):
            raise ValueError("the bandwidth must be above 0, and the jitter no more than the rtt")
        return cls(**values)

    def __str__(self) -> str:
        bandwidth = f",bandwidth={self.bandwidth_mbit:g}mbit" if self.bandwidth_mbit else ""
        return f"rtt={self.rtt_ms:g}ms" + f",jitter={self.jitter_ms:g}ms" * bool(self.jitter_ms) + bandwidth
