"""The shape of a graph file, derived from the node and estimator classes. It imports pydantic."""

import reprlib
from collections.abc import Mapping
from dataclasses import MISSING, fields
from functools import reduce
from operator import or_
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic_core import ErrorDetails

from anyorder.errors import GraphError
from anyorder.ir.estimators import ESTIMATORS, RATES
from anyorder.ir.json_values import located
from anyorder.ir.names import IR_VERSION, MAX_LAG, MAX_NODES
from anyorder.ir.nodes import KINDS

_STRICT = ConfigDict(extra="forbid", strict=True)
_JSON_TYPES = {
    "bool_type": "true or false",
    "dict_type": "an object",
    "float_type": "a number",
    "list_type": "an array",
    "model_attributes_type": "an object",
    "string_type": "a string",
}


def _model(kind: type) -> type[BaseModel]:
    members: dict[str, Any] = {"kind": (Literal[kind.__name__], ...)}
    for field in fields(kind):
        default = ... if field.default is MISSING else field.default
        if field.name in RATES:
            members[field.name] = (float, Field(default, ge=0, le=1))
        elif field.type == tuple[str, ...]:
            members[field.name] = (list[str], Field([], fail_fast=True))
        else:
            members[field.name] = (field.type, default)
    summary = (kind.__doc__ or "").partition("\n")[0]
    return create_model(kind.__name__, __config__=_STRICT, __doc__=summary, **members)


def _one_of(kinds: Mapping[str, type]) -> Any:
    return Annotated[reduce(or_, map(_model, kinds.values())), Field(discriminator="kind")]


_Node: Any = _one_of(KINDS)
_Estimator: Any = _one_of(ESTIMATORS)


class GraphFile(BaseModel):
    """The dependencies of one timestep of a stochastic computation, for anyorder."""

    model_config = _STRICT

    editor_hint: str = Field("", alias="$schema", title="Schema", description="Ignored.")
    ir_version: float = Field(json_schema_extra={"type": "integer", "const": IR_VERSION})
    nodes: dict[str, _Node] = Field(
        max_length=MAX_NODES,
        description=f'Nodes by name. A parent is "s", or "s[-k]" for a k from 1 to {MAX_LAG}.',
    )
    estimator: _Estimator | None = None
    metadata: dict[str, Any] = Field({}, description="Free-form. No plan depends on it.")


def json_schema() -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | GraphFile.model_json_schema()


def check_shape(document: dict[str, Any]) -> None:
    try:
        GraphFile.model_validate(document)
    except ValidationError as error:
        problems = error.errors(include_url=False)
        # A misspelt field is both unknown and missing, and the first of those says more.
        raise _reworded(min(problems, key=lambda p: p["type"] != "extra_forbidden")) from None


def _reworded(problem: ErrorDetails) -> GraphError:
    """Say it in terms of the file, not of pydantic's models."""
    location, kind, given = list(problem["loc"]), problem["type"], problem["input"]
    tag_position, kinds = (2, KINDS) if location[0] == "nodes" else (1, ESTIMATORS)
    tag = location.pop(tag_position) if len(location) > tag_position else None
    if kind == "extra_forbidden":
        cause = "unknown field"
        if isinstance(tag, str):
            cause += f"; {tag} has {', '.join(field.name for field in fields(kinds[tag]))}"
    elif kind == "missing":
        cause = "this field is required"
    elif kind.startswith("union_tag"):
        location.append("kind")
        found = reprlib.repr(given["kind"]) if "kind" in given else "missing"
        cause = f"must be one of {', '.join(kinds)}, but is {found}"
    else:
        expected = _JSON_TYPES.get(kind, problem["msg"].removeprefix("Input should be "))
        cause = f"must be {expected}, but is {reprlib.repr(given)}"
    return located(tuple(location), cause)
