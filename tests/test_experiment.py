import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examples import experiment

ROOT = Path(__file__).parents[1]


def add_index(state, index):
    return {"total": state["total"] + index, "seen": [*state["seen"], index]}


def run(path, count, step=add_index, **chosen):
    start = {"total": 0, "seen": []}
    return experiment.iterate(step, start, count, checkpoint=path, settings=chosen)


@settings(max_examples=15)
@given(st.lists(st.integers(0, 6), min_size=1, max_size=3).map(sorted))
def test_a_run_in_parts_takes_each_step_once(tmp_path_factory, stops):
    path, taken = tmp_path_factory.mktemp("parts") / "new" / "run.npz", []

    def step(state, index):
        taken.append(index)
        return add_index(state, index)

    for stop in stops:
        state = run(path, stop, step, sizes=(1, 2), rate=np.float32(0.1))
    assert taken == state["seen"].tolist() == list(range(stop))
    assert state["total"] == stop * (stop - 1) // 2


KILLED_WHILE_SAVING = """
import os, signal, sys
from pathlib import Path
import numpy as np
from examples import experiment

def half_written(file, **arrays):
    file.write(b"PK")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)

def step(state, index):
    if index == 3:
        np.savez = half_written
    return {"total": state["total"] + index, "seen": [*state["seen"], index]}

experiment.iterate(step, {"total": 0, "seen": []}, 6, checkpoint=Path(sys.argv[1]), settings={})
"""


def test_a_kill_while_saving_leaves_the_previous_checkpoint(tmp_path):
    path = tmp_path / "run.npz"
    child = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, path], cwd=ROOT)
    assert child.returncode == -signal.SIGKILL
    assert experiment.load_checkpoint(path, {})[0] == 3
    assert run(path, 6)["seen"].tolist() == [0, 1, 2, 3, 4, 5]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("count", "chosen", "message"),
    [
        (3, {"seed": 1}, "seed was 0 and is now 1"),
        (3, {"seed": 0, "rate": 0.1}, "rate was None and is now 0.1"),
        (1, {"seed": 0}, "already past step 1"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path, count, chosen, message):
    path = tmp_path / "run.npz"
    run(path, 2, seed=0)
    before = path.read_bytes()
    with pytest.raises(SystemExit, match=message):
        run(path, count, **chosen)
    assert path.read_bytes() == before


def test_output_is_a_png_and_strict_json(tmp_path):
    plot, axes = experiment.figure(1, 2)
    assert axes.shape == (1, 2)
    experiment.save(tmp_path / "new", "a", plot, {"λ": np.array([1, np.nan]), "n": np.int32(2)})
    assert (tmp_path / "new/a.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "new/a.json").read_bytes()) == {"λ": [1, None], "n": 2}


def test_progress_in_a_log_is_ten_lines(capsys):
    assert list(experiment.progress(range(50), "run", lambda: "ok")) == list(range(50))
    assert capsys.readouterr().err.splitlines() == [f"run {n}/50 ok" for n in range(5, 51, 5)]


def test_the_shared_options():
    options = experiment.parser("").parse_args(["--quick", "--seed", "3", "--out", "there"])
    assert vars(options) == {"quick": True, "seed": 3, "out": Path("there")}


@pytest.mark.parametrize("arguments", [["--seed", "-1"], ["--seed", "x"], ["--out", __file__]])
def test_bad_options_are_named(arguments, capsys):
    with pytest.raises(SystemExit):
        experiment.parser("").parse_args(arguments)
    assert f"argument {arguments[0]}" in capsys.readouterr().err
