"""The suite's own workings: verdicts, blocking, reports, exit codes and devices."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import anyorder as ao
from anyorder import conformance
from anyorder.cli import main
from anyorder.conformance import Case, Comparison, all_cases, frameworks, run, run_case, runner
from examples.taylor_backend import backend as taylor

ROOT = Path(__file__).parents[2]
QUICK = "primitives/stop-gradient"

leaky = SimpleNamespace(**vars(taylor) | {"name": "leaky", "stop_gradient": lambda x: x})
LEAKY = "tests.conformance.test_runner:leaky"


def python(*arguments, cwd=ROOT, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT), **variables}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def giving(*comparisons, **options):
    return run_case(Case("made/up", lambda harness: comparisons, **options), taylor)


def test_ids_are_plain_and_every_gate_is_for_every_backend():
    for case in all_cases():
        assert "/" in case.id and case.id.isascii() and " " not in case.id
        assert not case.gate or case.only is None
        assert (case.feature == "mutants") == (case.wrong_from is not None)


@pytest.mark.parametrize("actual", [1 + 2e-9, np.nan, np.inf, [1.0, 1.0]])
def test_any_disagreement_fails(actual):
    result = giving(Comparison(1, 1.0, 1.0), Comparison(3, 1.0, actual))
    assert (result.status, result.wrong_from) == ("failed", 3)
    assert "order 3: expected 1" in result.message
    json.dumps(conformance.Report((result,)).to_dict(), allow_nan=False)


def test_a_case_fails_if_it_compares_nothing_or_raises():
    assert giving().message == "the case compared nothing"
    assert "ZeroDivisionError" in run_case(Case("made/up", lambda harness: 1 / 0), taylor).message


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        (1, 2, "passed"),
        (1, 1, "failed"),
        (2, 2, "failed"),
        (1, 1 + 1e-6, "failed"),
        (1, np.nan, "failed"),
    ],
)
def test_a_mutant_must_be_clearly_wrong_at_its_order_and_no_sooner(first, second, status):
    assert giving(Comparison(1, 1, first), Comparison(2, 1, second), wrong_from=2).status == status


@pytest.mark.parametrize("case", conformance.select_cases("mutants"), ids=lambda case: case.id)
def test_each_mutant_would_fail_as_an_ordinary_case(case):
    result = run_case(replace(case, wrong_from=None), "numpy")
    assert (result.status, result.wrong_from) == ("failed", case.wrong_from)


def test_a_broken_primitive_is_the_one_failure():
    report = run(leaky)
    assert [result.case for result in report.failures] == [QUICK]
    assert {r.status for r in report.results if r.feature != "primitives"} == {"blocked"}
    assert not report.passed


def test_a_run_in_which_nothing_applies_does_not_pass():
    report = run(taylor, cases="transforms")
    assert not report.passed and "n/a" in str(report)


def test_success_exits_zero_and_writes_json(tmp_path, capsys):
    path = tmp_path / "report.json"
    path.write_text("an older and much longer report " * 999)
    assert main(["conformance", "--backend", "numpy", "--case", QUICK, "--json", str(path)]) == 0
    assert "1/1 ok" in capsys.readouterr().out
    report = json.loads(path.read_text())
    [result] = report["results"]
    assert report["passed"] and report["versions"]["numpy"] == np.__version__
    assert (result["case"], result["backend"], result["status"]) == (QUICK, "numpy", "passed")
    assert [each["order"] for each in result["comparisons"]] == [0, 1, 2, 3, 4]


def test_failure_exits_one_and_shows_the_order_and_both_values(capsys):
    assert main(["conformance", "--backend", LEAKY, "--case", QUICK]) == 1
    assert "order 1: expected 1.0, actual 2.0" in capsys.readouterr().out


def test_a_missing_framework_is_named_and_fails_only_if_asked_for(monkeypatch):
    for module in (frameworks, runner):
        monkeypatch.setattr(module, "is_installed", lambda name: name == "numpy")
    unasked, asked = run(cases=QUICK), run("numpy", "jax", cases=QUICK)
    assert unasked.passed and "Not installed, so not run: torch, jax, tensorflow" in str(unasked)
    assert not asked.passed and "pip install jax" in str(asked)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--backend", "keras"], "must be one of numpy"),
        (["--backend", "absent_module:backend"], "No module named"),
        (["--backend", "json:loads"], "lacks name, xp"),
        (["--backend", "numpy", "--device", "gpu"], "numpy has no device 'gpu'"),
        (["--backend", "numpy", "--device", "cuda 0"], "device must be such as"),
        (["--case", "layout"], "no case matches 'layout'"),
        (["--jobs", "0"], "jobs must be"),
        (["--json", "absent/report.json"], "No such file"),
        (["--objective", "json:loads"], "needs one --backend"),
    ],
)
def test_bad_arguments_exit_one_with_the_cause(arguments, cause, capsys):
    assert main(["conformance", *arguments]) == 1
    shown = "".join(capsys.readouterr())
    assert cause in shown and "Traceback" not in shown


def test_list_prints_the_chosen_ids(capsys):
    assert main(["conformance", "--list", "--case", "layouts/packed*"]) == 0
    assert capsys.readouterr().out.split() == [
        "layouts/packed/functions",
        "layouts/packed/compiled",
    ]


def test_a_device_is_used_or_refused(backend):
    assert run(backend, cases=QUICK, device="cpu").passed
    [failure] = run(backend, cases=QUICK, device="gpu:99").failures
    assert "has no device 'gpu:99'" in failure.message


def test_jax_runs_on_the_device_and_is_left_as_it_was():
    code = """
import jax
from anyorder.conformance import Case, Comparison, run_case
def check(harness):
    x = harness.array(1.0) * 2
    return [Comparison(0, [1, 8], [x.device.id, x.dtype.itemsize])]
assert run_case(Case("a/b", check), "jax", "cpu:1").status == "passed"
x = jax.numpy.ones(())
assert (x.device.id, x.dtype.itemsize) == (0, 4)
"""
    done = python("-c", code, JAX_NUM_CPU_DEVICES="2", JAX_ENABLE_X64="0")
    assert done.returncode == 0, done.stderr


def test_backends_in_the_current_folder_run_in_workers_and_a_crash_is_reported(tmp_path):
    (tmp_path / "theirs.py").write_text(
        "import copy, os\nfrom examples.taylor_backend import backend as sound\n"
        "crashing = copy.copy(sound)\ncrashing.stop_gradient = lambda x: os._exit(1)\n"
    )
    backends = ["--backend", "theirs:sound", "--backend", "theirs:crashing"]
    command = ["-m", "anyorder", "conformance", *backends, "--case", QUICK, "--jobs", "2"]
    done = python(*command, cwd=tmp_path)
    assert done.returncode == 1
    assert "1 passed, 1 failed" in done.stdout and "its process died" in done.stdout


def test_workers_need_backends_by_name():
    with pytest.raises(ao.InputError, match="by name"):
        run(taylor, "numpy", jobs=2)


def test_another_project_runs_the_suite_from_pytest(tmp_path):
    (tmp_path / "test_theirs.py").write_text(
        "from anyorder.conformance import as_pytest\n"
        f"cases = ['{QUICK}', 'graphs/elbo', 'transforms']\n"
        "test_sound = as_pytest('examples.taylor_backend:backend', cases=cases)\n"
        f"test_leaky = as_pytest('{LEAKY}', cases=cases)\n"
    )
    done = python("-m", "pytest", "-q", cwd=tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert "1 failed, 2 passed, 1 skipped" in done.stdout
    assert f"test_leaky[{QUICK}]" in done.stdout
