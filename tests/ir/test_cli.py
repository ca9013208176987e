"""The `explain` and `schema` commands."""

import json
import os
import subprocess
import sys

import pytest

from anyorder import graphs
from anyorder.cli import main
from anyorder.ir.files import load, save
from anyorder.ir.nodes import Value
from anyorder.ir.planner import plan
from anyorder.ir.schema import json_schema
from tests.ir.test_files import FIXTURE


@pytest.fixture
def run(capsys):
    def run(*argv):
        return main([str(argument) for argument in argv]), *capsys.readouterr()

    return run


@pytest.fixture
def blind(tmp_path):
    save(graphs.latent_goal().with_nodes(v=Value("s")), tmp_path / "blind.json")
    return tmp_path / "blind.json"


def test_explain_prints_the_plan_or_a_drawing(run):
    graph, estimator = load(FIXTURE)
    assert run("explain", FIXTURE) == (0, f"{plan(graph, estimator)}\n", "")
    assert json.loads(run("explain", FIXTURE, "--json")[1]) == plan(graph, estimator).to_dict()
    assert run("explain", FIXTURE, "--mermaid")[1] == graph.to_mermaid()
    assert run("explain", FIXTURE, "--dot", "--steps", 2)[1] == graph.to_dot(2)


def test_explain_names_the_open_path_and_its_repair(run, blind):
    status, out, err = run("explain", blind)
    assert (status, out) == (1, "")
    assert "g → r[t]. To close it, let 'v' read 'g'" in err
    assert "Every order: biased" in run("explain", blind, "--allow-bias")[1]
    assert "Every order: unbiased\n" in run("explain", blind, "--gae-lambda", 1)[1]


def test_options_override_the_files_settings(run):
    out = run("explain", FIXTURE, "--estimator", "LVC", "--no-off-policy", "--discount", 1)[1]
    assert out.startswith("Plan for LVC(discount=1.0, leave_one_out=True)")


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["missing.json"], "missing.json"),
        ([__file__], "line 1, column 3: not JSON"),
        ([FIXTURE, "--discount", 2], "discount must be in [0, 1]"),
        ([FIXTURE, "--estimator", "DiCE", "--gae-lambda", 0], "DiCE takes no --gae-lambda"),
        ([FIXTURE, "--dot", "--steps", 0], "steps must be a whole number"),
        ([FIXTURE, "--steps", 2], "--steps is for"),
    ],
)
def test_an_error_is_one_line(run, argv, cause):
    status, out, err = run("explain", *argv)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert cause in err


def test_schema(run):
    assert json.loads(run("schema")[1]) == json_schema()


def test_version(run, capsys):
    with pytest.raises(SystemExit, match="0"):
        run("--version")
    assert capsys.readouterr().out.startswith("anyorder ")


def test_as_a_module_reading_a_pipe_in_an_ascii_terminal():
    done = subprocess.run(
        [sys.executable, "-m", "anyorder", "explain", "-"],
        input=FIXTURE.read_bytes(),
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        check=True,
    )
    assert "γ^t" in done.stdout.decode()
