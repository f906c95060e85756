"""The base of every validated structure."""

from typing import TypeVar

from pydantic import BaseModel, ConfigDict

AnyModel = TypeVar("AnyModel", bound="Model")


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    def changed(self: AnyModel, **values: object) -> AnyModel:
        """A copy with other values, which are not validated."""
        return self.model_copy(update=values)
