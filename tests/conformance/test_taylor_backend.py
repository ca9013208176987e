"""The fifth backend passes the whole suite with nothing but the protocol."""

from pathlib import Path

from anyorder.conformance import as_pytest
from anyorder.conformance.cases.primitives import NAMESPACE
from examples import taylor_backend

test_conformance = as_pytest(taylor_backend.backend)


def test_it_is_under_a_hundred_lines():
    assert len(Path(taylor_backend.__file__).read_text(encoding="utf-8").splitlines()) < 100


def test_its_namespace_is_the_documented_one():
    assert set(vars(taylor_backend.xp)) == set(NAMESPACE)
    page = (Path(__file__).parents[2] / "docs" / "backends.md").read_text(encoding="utf-8")
    assert [name for name in NAMESPACE if f"`{name}" not in page] == []
