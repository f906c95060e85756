"""The base of readings that may give no figure."""

from typing import Any

from pydantic import computed_field, model_validator

from vlaprof.common.model import Model
from vlaprof.profiler.record.reasons import Reason


class MayBeAbsent(Model):
    absent_reason: Reason | None = None
    """Why these readings give no figure."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def absent(self) -> str | None:
        """The same reason in words."""
        return None if self.absent_reason is None else str(self.absent_reason)

    @model_validator(mode="before")
    @classmethod
    def _ignore_the_words(cls, stored: Any) -> Any:
        """They are made again from the reason, so that they can change from one release to the next."""
        if not isinstance(stored, dict):
            return stored
        if stored.get("absent") and not stored.get("absent_reason"):
            raise ValueError("'absent' has words, and 'absent_reason' has no code for them")
        return {key: value for key, value in stored.items() if key != "absent"}
