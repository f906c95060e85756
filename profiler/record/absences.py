"""Why a reading is absent from the evidence: each code, with its words.

Records store a code's name and its values. So the words may change freely, and a name or a value's name may not.
"""

from enum import Enum, unique


@unique
class Absence(Enum):
    AS_WRITTEN = "{text}"
    """For a record from before there were codes."""

    ALREADY_LOADED = (
        "The server was already running, so the memory that it needed to load is unknown. Start it with {--launch}."
    )
    NO_PROCESS_NAMED = "Nothing names the server's process. On its machine, pass {--pid} PID or {--launch} COMMAND."
    LISTENER_IS_NOT_A_DESCENDANT = (
        "The process that listens is not a descendant of the launched command, as with `docker run` or ssh. "
        "Start the server yourself, and pass its {--pid}."
    )
    NOT_YET_MEASURED_ALONE = (
        "The driver cannot tell the two sides' memory apart, and the run ended before this side was measured alone."
    )
    REPLY_TOO_LARGE_TO_KEEP = "A reply of over {most_values:,} values is too large to keep."
    POLICY_FAILED_ON_THE_SAMPLE = "The policy failed while its actions were being sampled. {error}"
