"""Graphs and estimator settings as JSON files. Loading one never runs code."""

import json
import reprlib
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from anyorder.errors import AnyorderError, GraphError, InputError
from anyorder.ir.estimators import ESTIMATORS, Estimator, check_estimator, estimator_as_dict
from anyorder.ir.graph import Graph, check_edge_count, check_graph, check_node_count
from anyorder.ir.json_values import MAX_NESTING, Location, located, object_from_pairs, plain_json
from anyorder.ir.names import IR_VERSION
from anyorder.ir.nodes import KINDS

MAX_FILE_BYTES = 4 * 2**20


class Document(NamedTuple):
    """What a file holds."""

    graph: Graph
    estimator: Estimator | None


def dumps(graph: Graph, estimator: Estimator | None = None) -> str:
    """A graph and, if given, estimator settings as JSON, with one node a line."""
    check_graph(graph)
    nodes = [
        f"    {_json(name)}: "
        + _json({"kind": type(node).__name__, "parents": node.parents, **node.options()})
        for name, node in graph.items()
    ]
    members = {"ir_version": str(IR_VERSION), "nodes": "{\n" + ",\n".join(nodes) + "\n  }"}
    if estimator is not None:
        check_estimator(estimator)
        settings = estimator_as_dict(estimator)
        if arrays := [name for name, value in settings.items() if value is None]:
            raise InputError(f"{arrays[0]} is an array, but a file holds only numbers")
        members["estimator"] = _json(settings)
    if graph.metadata:
        members["metadata"] = _json(plain_json(graph.metadata, ("metadata",)))
    text = "{\n" + ",\n".join(f'  "{key}": {value}' for key, value in members.items()) + "\n}\n"
    _check_size(text)
    return text


def save(graph: Graph, path: str | PathLike[str], estimator: Estimator | None = None) -> None:
    """Write `dumps(graph, estimator)` to a file, as UTF-8."""
    Path(path).write_bytes(dumps(graph, estimator).encode())


def loads(text: str | bytes) -> Document:
    """Read `(graph, estimator)` from JSON. The estimator is None if the text has none."""
    document = _parse(text)
    _check_version(document)
    _check_counts(document.get("nodes"))

    from anyorder.ir.schema import check_shape

    check_shape(document)
    nodes = {
        name: _build(KINDS[members.pop("kind")].from_fields, members, ("nodes", name))
        for name, members in document["nodes"].items()
    }
    settings = document.get("estimator")
    estimator = settings and _build(ESTIMATORS[settings.pop("kind")], settings, ("estimator",))
    return Document(Graph(nodes, metadata=document.get("metadata")), estimator)


def load(path: str | PathLike[str]) -> Document:
    """Read `(graph, estimator)` from a file. An error starts with the file's name."""
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    try:
        return loads(data)
    except GraphError as error:
        raise GraphError(f"{path}: {error}") from None


def _build(constructor: Callable[..., Any], members: dict[str, Any], location: Location) -> Any:
    try:
        return constructor(**members)
    except AnyorderError as error:
        raise located(location, str(error)) from None


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _check_size(text: str | bytes) -> None:
    size = len(text.encode(errors="replace") if isinstance(text, str) else text)
    if size > MAX_FILE_BYTES:
        raise GraphError(f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")


def _parse(text: str | bytes) -> dict[str, Any]:
    if not isinstance(text, str | bytes):
        raise InputError(f"text must be str or bytes, but is {reprlib.repr(text)}")
    _check_size(text)
    try:
        parsed = json.loads(
            text.removeprefix("\ufeff") if isinstance(text, str) else text,
            object_pairs_hook=object_from_pairs,
        )
    except json.JSONDecodeError as error:
        cut_short = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        cause = "the file ends before its JSON does" if cut_short else f"not JSON ({error.msg})"
        raise GraphError(f"line {error.lineno}, column {error.colno}: {cause}") from None
    except UnicodeDecodeError as error:
        raise GraphError(f"byte {error.start}: not UTF-8 text; save the file as UTF-8") from None
    except RecursionError:
        raise GraphError(f"the file is nested more than {MAX_NESTING} deep") from None
    except ValueError:
        raise GraphError("the file holds a number with too many digits") from None
    document = plain_json(parsed)
    if not isinstance(document, dict):
        raise located((), f"must be an object, but is {reprlib.repr(document)}")
    return document


def _check_version(document: dict[str, Any]) -> None:
    """This comes first, since a newer file's other fields may mean anything."""
    version: Any = document.get("ir_version")
    is_number = type(version) in (int, float)
    if is_number and version > IR_VERSION:
        cause = f"{reprlib.repr(version)} is newer than {IR_VERSION}; upgrade anyorder to read it"
        raise located(("ir_version",), cause)
    if not is_number or version != IR_VERSION:
        found = reprlib.repr(version) if "ir_version" in document else "missing"
        raise located(("ir_version",), f"must be the integer {IR_VERSION}, but is {found}")


def _check_counts(nodes: Any) -> None:
    """Refuse a graph that is too large before any time goes into its nodes."""
    if isinstance(nodes, dict):
        check_node_count(len(nodes))
        lists = (node.get("parents") for node in nodes.values() if isinstance(node, dict))
        check_edge_count(sum(len(parents) for parents in lists if isinstance(parents, list)))
