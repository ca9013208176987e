"""Graph files: round trips, the schema, and one-line refusals."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anyorder import graphs
from anyorder.errors import GraphError, InputError
from anyorder.ir.estimators import ESTIMATORS, LoadedDiCE
from anyorder.ir.files import MAX_FILE_BYTES, dumps, load, loads, save
from anyorder.ir.graph import Graph
from anyorder.ir.names import MAX_EDGES, MAX_NODES
from anyorder.ir.nodes import Control
from anyorder.ir.plan import Stream, Term
from anyorder.ir.planner import plan
from anyorder.ir.schema import json_schema
from tests.ir.random_graphs import random_process, with_random_critic

FIXTURE = Path(__file__).with_name("version_1.json")
TEXT = FIXTURE.read_text(encoding="utf-8")
EXAMPLES = sorted((Path(__file__).parents[2] / "examples" / "graphs").glob("*.json"))
SCHEMA = jsonschema.Draft202012Validator(json_schema())
FUZZ = settings(derandomize=True, max_examples=300, deadline=None)

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text(), values, max_size=3),
    max_leaves=6,
)


def test_a_version_1_file_opens():
    graph, estimator = load(FIXTURE)
    assert estimator == LoadedDiCE(
        discount=0.9, gae_lambda=0.5, leave_one_out=True, off_policy=True
    )
    assert graph["c"] == Control("état", "red/a", of="red/a", stein=True, agent="red")
    assert graph.metadata["tags"] == [1, 2.5, None, True]
    red = (
        Term(("goal",)),
        Term(("red/a",), "all", True, control="c"),
        Term(("blue/a",), "all", True),
    )
    assert plan(graph, estimator).streams == (
        Stream("red", ("kl",), (Term(("goal",), "now", baseline="b"),)),
        Stream("blue", ("blue/r",), (Term(("goal",)), Term(("blue/a", "red/a"))), advantage="adv"),
        Stream("red", ("red/r",), (red[0], red[2], red[1]), "v"),
    )


@pytest.mark.parametrize("path", [*EXAMPLES, FIXTURE], ids=lambda path: path.stem)
def test_shipped_files_fit_the_schema_and_plan_cleanly(path):
    SCHEMA.validate(json.loads(path.read_bytes()))
    assert plan(*load(path)).verdict(4).status != "biased"


def test_the_schema_is_one():
    SCHEMA.check_schema(SCHEMA.schema)


@pytest.mark.parametrize("kind", ESTIMATORS.values())
def test_round_trip_through_a_file(kind, tmp_path):
    saved = load(FIXTURE).graph, kind(discount=1 / 3, normalise=True)
    save(saved[0], tmp_path / "graph.json", saved[1])
    assert load(tmp_path / "graph.json") == saved


def test_random_graphs_round_trip():
    for graph in [Graph(), *(with_random_critic(random_process(s), s) for s in range(40))]:
        assert loads(dumps(graph)) == (graph, None)


@settings(FUZZ, max_examples=100)
@given(st.dictionaries(st.text(), JSON, max_size=3))
def test_metadata_round_trips(metadata):
    assert loads(dumps(Graph(metadata=metadata)).encode()).graph.metadata == metadata


def test_an_array_cannot_be_saved_and_the_file_is_left_alone(tmp_path):
    with pytest.raises(InputError, match="gae_lambda is an array"):
        save(graphs.mdp(), tmp_path / "g.json", LoadedDiCE(discount=1, gae_lambda=np.ones(())))
    assert not list(tmp_path.iterdir())


def reversed_keys(text):
    return json.dumps(json.loads(text, object_pairs_hook=lambda pairs: dict(pairs[::-1])))


@pytest.mark.parametrize(
    "variant",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        "\ufeff" + TEXT,
        reversed_keys(TEXT),
        TEXT.replace('"ir_version": 1', '"ir_version": 1.0'),
        TEXT.replace('["état', '["e\u0301tat'),
    ],
    ids=["crlf", "bom", "utf-16", "bom in text", "reversed and escaped", "1.0", "nfd"],
)
def test_a_file_as_editors_save_it(variant):
    assert loads(variant) == load(FIXTURE)
    assert plan(*loads(variant)) == plan(*load(FIXTURE))


def with_nodes(nodes, more=""):
    return f'{{"ir_version": 1, "nodes": {{{nodes}}}{more}}}'


MALFORMED = [
    ("", "line 1, column 1: the file ends before its JSON does"),
    (TEXT[:400], "line 10, column 22: the file ends before"),
    ('{"ir_version": 1,\n}', "line 2, column 1: not JSON"),
    (TEXT.encode("latin-1"), "not UTF-8 text"),
    ("[]", "the top level: must be an object"),
    ("{}", "ir_version: must be the integer 1, but is missing"),
    ('{"ir_version": true}', "ir_version: must be the integer 1, but is True"),
    ('{"ir_version": 2, "new": 0}', "ir_version: 2 is newer than 1; upgrade"),
    ('{"ir_version": 1}', "nodes: this field is required"),
    ('{"ir_version": 1, "node": {}}', "node: unknown field"),
    ('{"ir_version": 1, "nodes": []}', "nodes: must be an object, but is []"),
    ('{"ir_version": 1, "ir_version": 1}', "the top level: duplicate name 'ir_version'"),
    (with_nodes('"a": {"kind": "End"}, "a": {"kind": "End"}'), "nodes: duplicate name 'a'"),
    (with_nodes('"a": {"kind": "End", "kind": "End"}'), "nodes.a: duplicate name 'kind'"),
    (with_nodes('"a": 3'), "nodes.a: must be an object, but is 3"),
    (with_nodes('"a": {}'), "nodes.a.kind: must be one of Chance, Score"),
    (with_nodes('"a": {"kind": "os.system"}'), "Control, but is 'os.system'"),
    (with_nodes('"a/b": {"kind": "End", "once": true}'), "nodes['a/b'].once: unknown field; End"),
    (with_nodes('"a": {"kind": "Score", "once": "yes"}'), "nodes.a.once: must be true or false"),
    (with_nodes('"a": {"kind": "End", "parents": "s"}'), "nodes.a.parents: must be an array"),
    (with_nodes('"a": {"kind": "End", "parents": ["a", 1]}'), "nodes.a.parents[1]: must be a str"),
    (with_nodes('"a": {"kind": "End", "parents": ["a[-33]"]}'), "nodes.a: the lag in 'a[-33]'"),
    (with_nodes('"a": {"kind": "End", "parents": ["a"]}'), "a → a form a cycle"),
    (with_nodes('"a": {"kind": "End", "parents": ["b"]}'), "node 'a' reads 'b', which is not"),
    (with_nodes('"a": {"kind": "Baseline"}'), "nodes.a.of: this field is required"),
    (with_nodes("", ', "estimator": {"kind": "DiCE"}'), "estimator.discount: this field is"),
    (
        with_nodes("", ', "estimator": {"kind": "DiCE", "discount": 2}'),
        "estimator.discount: must be less than or equal to 1, but is 2",
    ),
    (
        with_nodes("", ', "estimator": {"kind": "Surrogate", "discount": 1, "off_policy": true}'),
        "estimator: Surrogate has no importance ratio",
    ),
    (with_nodes("", ', "metadata": {"x": [NaN]}'), "metadata.x[0]: JSON cannot hold nan"),
    (with_nodes("", ', "metadata": {"x": "\\ud800"}'), "metadata.x: holds half of a surrogate"),
    ("1" * 5000, "a number with too many digits"),
    (with_nodes("", ', "metadata": {"x": ' + "[" * 31 + "]" * 31 + "}"), "more than 32 deep"),
    ("[" * 1_000_000, "nested more than 32 deep"),
    (" " * MAX_FILE_BYTES + "{}", "larger than the limit of 4 MiB"),
    (with_nodes(", ".join(f'"{i}": 0' for i in range(MAX_NODES + 1))), "20,001 nodes"),
    (with_nodes(f'"a": {{"parents": {[0] * (MAX_EDGES + 1)}}}'), "200,001 edges"),
]


@pytest.mark.parametrize(("text", "cause"), MALFORMED, ids=[cause for _, cause in MALFORMED])
def test_a_malformed_file_gets_one_line(text, cause, tmp_path):
    path = tmp_path / "graph.json"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(GraphError) as refusal:
        load(path)
    (line,) = str(refusal.value).splitlines()
    assert line.startswith(f"{path}: ")
    assert cause in line


def test_nesting_at_the_limit_is_accepted():
    assert loads(with_nodes("", ', "metadata": {"x": ' + "[" * 30 + "]" * 30 + "}"))


def loads_and_plans_or_says_why_not(text):
    try:
        graph, estimator = loads(text)
        SCHEMA.validate(json.loads(text))
        assert loads(dumps(graph, estimator)) == (graph, estimator)
        str(plan(graph, estimator or LoadedDiCE(discount=1)))
    except GraphError as error:
        assert len(str(error).splitlines()) == 1


@FUZZ
@given(st.integers(0, len(TEXT)), st.integers(0, 8), st.binary(max_size=4))
def test_fuzz_the_bytes(start, length, inserted):
    data = TEXT.encode()
    loads_and_plans_or_says_why_not(data[:start] + inserted + data[start + length :])


def slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


WORDS = st.sampled_from(sorted(set(TEXT.split('"')[1::2])))


@FUZZ
@given(st.data(), JSON | WORDS | st.lists(WORDS, max_size=2), st.none() | WORDS | st.text())
def test_fuzz_the_structure(data, value, new_key):
    document = json.loads(TEXT)
    places = list(slots(document))
    container, key = places[data.draw(st.integers(0, len(places) - 1))]
    if new_key is not None and isinstance(container, dict):
        container[new_key] = container.pop(key)
    else:
        container[key] = value
    loads_and_plans_or_says_why_not(json.dumps(document))
