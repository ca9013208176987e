"""Values that JSON holds exactly, and where in a document they are."""

import math
import reprlib
from types import NoneType
from typing import Any

from anyorder.errors import GraphError

MAX_NESTING = 32

Location = tuple[str | int, ...]


class RepeatedKey(str):
    """Stands for an object in which this key occurs twice, until its location is known."""


def object_from_pairs(pairs: list[tuple[str, Any]]) -> dict[str, Any] | RepeatedKey:
    members = {}
    for key, value in pairs:
        if key in members:
            return RepeatedKey(key)
        members[key] = value
    return members


def located(location: Location, cause: str) -> GraphError:
    """An error that starts with a path such as `nodes.a.parents[0]`."""
    path = "".join(
        f".{part}"
        if str(part).isidentifier() and len(str(part)) < 40
        else f"[{reprlib.repr(part)}]"
        for part in location
    )
    return GraphError(f"{path.removeprefix('.') or 'the top level'}: {cause}")


def plain_json(value: Any, location: Location = ()) -> Any:
    """A copy made of dicts, lists and scalars that survives being written and read."""
    if isinstance(value, (dict, list, tuple)):
        if len(location) >= MAX_NESTING:
            raise located(location[:3], f"nested more than {MAX_NESTING} deep")
        if not value:  # A shortcut: a file within the size limit can hold a million of these.
            return {} if isinstance(value, dict) else []
        if not isinstance(value, dict):
            return [plain_json(item, (*location, index)) for index, item in enumerate(value)]
        for key in value:
            if not isinstance(key, str):
                raise located(location, f"a key must be a string, but is {reprlib.repr(key)}")
            plain_json(key, location)
        return {key: plain_json(item, (*location, key)) for key, item in value.items()}
    if isinstance(value, RepeatedKey):
        raise located(location, f"duplicate name {reprlib.repr(str(value))}")
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            raise located(location, "holds half of a surrogate pair, which is not text") from None
    elif not (
        isinstance(value, (int, NoneType)) or (isinstance(value, float) and math.isfinite(value))
    ):
        raise located(location, f"JSON cannot hold {reprlib.repr(value)}")
    return value
