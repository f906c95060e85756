"""A job: what was asked for, how it is stored, and how the API gives it."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, JsonValue, create_model

from vlaprof.common.messages import Message, as_key
from vlaprof.common.model import Model
from vlaprof.profiler.compare.verdict import Verdict
from vlaprof.profiler.drivers.optimize.result import Optimization
from vlaprof.profiler.measure.progress import Step
from vlaprof.profiler.spec.rules import Rules
from vlaprof.profiler.spec.run import SETTINGS, Spec
from vlaprof.profiler.spec.search import Search
from vlaprof.profiler.spec.setting import Settings
from vlaprof.profiler.spec.values import Text

State = Literal["queued", "running", "done", "failed", "cancelled", "interrupted"]

_REQUEST_FIELDS: dict[str, Any] = {
    **{key: (field.annotation, field) for key, field in Spec.model_fields.items() if SETTINGS[key].for_jobs},
    **{key: (field.annotation, field) for key, field in Rules.model_fields.items()},
    **{key: (field.annotation, field) for key, field in Search.model_fields.items()},
    "optimize": (bool, Field(False, description="Makes it an `optimize`: a search for faster settings.")),
    "policy": (Text, Field(examples=["demo"])),
    "new": (
        dict[str, JsonValue] | None,
        Field(None, description="Makes it an `ab`: the settings in which NEW differs. The others are OLD's."),
    ),
}
if TYPE_CHECKING:
    # A type checker cannot see the fields of a model that is made at run time.
    class JobRequest(Spec, Rules, Search):
        optimize: bool = False
        new: dict[str, Any] | None = None

else:
    JobRequest = create_model(
        "JobRequest",
        __base__=Settings,
        __doc__="The settings of `vlaprof run`, `ab` or `optimize`. Paths are relative to the policies folder.",
        **_REQUEST_FIELDS,
    )


class _JobBase(Model):
    id: str
    state: State
    """`done` means that it has a complete record. Its exit code is that of the command."""
    request: JobRequest
    submitted: datetime
    started: datetime | None = None
    finished: datetime | None = None
    device: str | None = None
    exit_code: int | None = None
    record_id: str | None = None
    old_record_id: str | None = None
    verdict: Verdict | None = None
    optimization: Optimization | None = None
    """What an `optimize` found. Its files are named as they are in the records folder."""
    result: str | None = None
    """In a few words, such as "A budget is not met"."""
    logs: list[str] = []
    """Their names in the records folder."""


class StoredJob(_JobBase):
    """A change to these fields is a new format of the job database."""

    error: Message | None = None
    has_warnings: bool = False
    """Whether it is done, and the worst among its record's checks and budgets is a warning."""
    record_passed: bool = False
    """Its exit code may still say that the record could not be written where it belongs."""
    reasons: list[Message] = []
    """Why its result is what it is."""
    rescued_files: list[Path] = []
    """What it had to keep elsewhere, until that has been copied into the records folder."""

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def end_is_unknown(self) -> bool:
        """The service was killed, so `finished` is only when it next started."""
        return self.state == "interrupted" and self.exit_code is None

    @property
    def could_not_compare(self) -> bool:
        return self.state == "done" and self.request.new is not None and self.verdict is None


class ShownJob(StoredJob):
    """A job without its secrets, and with its progress if it is running."""

    step: Step | None = None

    @property
    def new_in_brief(self) -> str:
        parts = []
        for key, value in (self.request.new or {}).items():
            if isinstance(value, dict):
                parts += [f"{key}.{name}={each}" for name, each in value.items()]
            elif value in (None, []):
                parts.append(f"no {key}")
            else:
                text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
                parts.append(text if key in ("policy", "checkpoint") else f"{key}={text}")
        return ", ".join(parts)


class Job(_JobBase):
    progress: str | None = None
    step: Step | None = None
    """The same as `progress`, with its numbers apart."""
    error: str | None = None

    @classmethod
    def of(cls, job: ShownJob) -> "Job":
        """As the API gives it."""
        return cls(
            **{key: getattr(job, key) for key in _JobBase.model_fields},
            progress=str(job.step) if job.step else None,
            step=job.step,
            error=job.error.spelled(as_key) if job.error else None,
        )
