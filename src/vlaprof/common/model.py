"""The base of every validated structure."""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, GetJsonSchemaHandler

AnyModel = TypeVar("AnyModel", bound="Model")


class Model(BaseModel):
    # Pydantic's `use_attribute_docstrings` would parse each model's source whenever a command or a server starts.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def changed(self: AnyModel, **values: object) -> AnyModel:
        """A copy with other values, which are not validated."""
        return self.model_copy(update=values)

    @classmethod
    def field_descriptions(cls) -> dict[str, str]:
        """The docstring under each field that has one."""
        descriptions: dict[str, str] = {}
        for ancestor in reversed(cls.__mro__):
            if issubclass(ancestor, Model):
                descriptions |= _attribute_docstrings(ancestor)
        return descriptions

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler, /) -> dict[str, Any]:
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for key, description in cls.field_descriptions().items():
            if key in properties:
                properties[key]["description"] = description
        return schema


@cache
def _attribute_docstrings(model: type) -> dict[str, str]:
    try:
        source = inspect.getsource(model)
    except (OSError, TypeError):
        # A class that was made by a call, or typed at a prompt, has no source.
        return {}
    (definition,) = ast.parse(textwrap.dedent(source)).body
    assert isinstance(definition, ast.ClassDef)
    docstrings = {}
    for statements in pairwise(definition.body):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                docstrings[key] = inspect.cleandoc(text)
    return docstrings
