"""What the analysis can find: each code, with its words."""

from enum import Enum, unique


@unique
class Finding(Enum):
    SEVERAL = "{reasons}"
