"""An emulated link between the robot and the server, as people write it."""

import re

from pydantic import Field

from vlaprof.common.model import Model

_MS_PER_UNIT = {"us": 1e-3, "ms": 1.0, "s": 1e3}
_MBIT_PER_UNIT = {
    **dict.fromkeys(("kbit", "kbit/s", "kbps"), 1e-3),
    **dict.fromkeys(("mbit", "mbit/s", "mbps"), 1.0),
    **dict.fromkeys(("gbit", "gbit/s", "gbps"), 1e3),
}
_FIELDS_AND_UNITS = {
    "rtt": ("rtt_ms", _MS_PER_UNIT),
    "jitter": ("jitter_ms", _MS_PER_UNIT),
    "bandwidth": ("bandwidth_mbit", _MBIT_PER_UNIT),
}
_PART = re.compile(r"(?P<name>rtt|jitter|bandwidth)[=:](?P<number>\d*\.?\d+)(?P<unit>[a-z/]+)")
_HOW_TO_WRITE_IT = "write it as rtt=8ms,jitter=3ms,bandwidth=50mbit, with any of the three"


class Link(Model):
    rtt_ms: float = Field(default=0, le=60_000)
    jitter_ms: float = Field(default=0, le=60_000)
    """The round trip varies by up to this much either way."""
    bandwidth_mbit: float | None = Field(default=None, gt=0)
    """In each direction, shared by all the robots."""

    @classmethod
    def parse(cls, text: str) -> "Link":
        values: dict[str, float] = {}
        for part in text.split(","):
            if not part.strip():
                continue
            field, value = _parse_part(part)
            if field in values:
                raise ValueError(_HOW_TO_WRITE_IT)
            values[field] = value
        if not values or values.get("bandwidth_mbit") == 0 or values.get("jitter_ms", 0) > values.get("rtt_ms", 0):
            raise ValueError("the bandwidth must be above 0, and the jitter no more than the rtt")
        return cls(**values)

    def __str__(self) -> str:
        parts = [f"rtt={self.rtt_ms:g}ms"]
        if self.jitter_ms:
            parts.append(f"jitter={self.jitter_ms:g}ms")
        if self.bandwidth_mbit:
            parts.append(f"bandwidth={self.bandwidth_mbit:g}mbit")
        return ",".join(parts)


def _parse_part(part: str) -> tuple[str, float]:
    """The field that a part such as `rtt=8ms` sets, and its value in that field's unit."""
    part = re.sub(r"\s", "", part)
    match = _PART.fullmatch(part.lower())
    # MBps counts bytes. In lower case it would pass for mbps, which is eight times less.
    if match is None or "Bps" in part:
        raise ValueError(_HOW_TO_WRITE_IT)
    field, units = _FIELDS_AND_UNITS[match["name"]]
    if match["unit"] not in units:
        raise ValueError(_HOW_TO_WRITE_IT)
    return field, float(match["number"]) * units[match["unit"]]
