"""The plots, tables and data of MAML runs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import charts
import experiment
import numpy as np
from experiment import State
from numpy.typing import ArrayLike

from meta.settings import Settings

Runs = Sequence[State]


def final_returns(runs: Runs, phase: int = 1) -> np.ndarray:
    """Each seed's mean return over its last fifth, before adaptation (phase 0) or after it."""
    return charts.last_fifth(_returns(runs)[..., phase])


def learning(
    seeds: Sequence[Settings],
    runs: Runs,
    trained: Sequence[np.ndarray],
    baselines: Mapping[float, Sequence[np.ndarray]],
    out: Path,
) -> None:
    """The training curves, and the trained and untrained starts on fresh tasks."""
    rate = max(baselines, key=lambda rate: np.mean(baselines[rate], axis=0)[1])
    starts = {"untrained": np.array(baselines[rate]), "trained": np.array(trained)}
    plot, [[curves, fresh]] = experiment.figure(1, 2, sharey=True, width_ratios=[2, 1])
    for phase, name in enumerate(["before", "after"]):
        charts.curve(curves, _returns(runs)[..., phase], f"{name} adaptation", f"C{phase}")
        for place, (start, returns) in enumerate(starts.items()):
            charts.point(fresh, place + 0.2 * phase - 0.1, returns[:, phase], f"C{phase}")
            summary = charts.summary(returns[:, phase])
            print(f"{seeds[0].task}, {start}, {name} adaptation: {summary}")
    curves.set(title="training", xlabel="iteration", ylabel="return")
    curves.legend()
    fresh.set(title="fresh tasks", xticks=[0, 1], xticklabels=list(starts), xlim=(-0.5, 1.5))
    plot.suptitle(_title(seeds))
    data = _header(seeds) | {
        "cpu_seconds": _cpu_seconds(runs),
        "fresh_tasks": {
            "trained": _phases(trained),
            "untrained": [{"inner_rate": rate} | _phases(baselines[rate]) for rate in baselines],
        },
        "training": _phases(_returns(runs)),
    }
    experiment.save(out, f"maml_{seeds[0].task}", plot, data)


def sweeps(
    seeds: Sequence[Settings],
    by_tau: Mapping[float, Runs],
    best: float,
    by_lambda: Mapping[float, Runs],
    out: Path,
) -> None:
    """Returns after adaptation: each sweep's curves, and beside them each seed's final return."""
    plot, axes = experiment.figure(2, 2, sharey=True, width_ratios=[2, 1])
    rows = [("τ", "λ = 0", by_tau), ("λ", f"τ = {best:g}", by_lambda)]
    for (curves, finals), (knob, fixed, results) in zip(axes, rows, strict=True):
        for place, (value, runs) in enumerate(results.items()):
            charts.curve(curves, _returns(runs)[..., 1], f"{knob} = {value:g}", f"C{place}")
            charts.point(finals, place, final_returns(runs), f"C{place}")
            summary = charts.summary(final_returns(runs))
            print(f"{seeds[0].task}, {fixed}, {knob} = {value:g}: {summary}")
        curves.set(title=f"{knob} at {fixed}", xlabel="iteration", ylabel="return after adaptation")
        curves.legend(ncols=2, fontsize="small")
        finals.set_xticks(range(len(results)), [f"{value:g}" for value in results])
        finals.set(title="last fifth", xlabel=knob, xlim=(-0.5, len(results) - 0.5))
    plot.suptitle(_title(seeds))
    grid = {(tau, 0.0): runs for tau, runs in by_tau.items()}
    grid |= {(best, lam): runs for lam, runs in by_lambda.items()}
    records = [
        {
            "gae_lambda": tau,
            "dice_lambda": lam,
            "cpu_seconds": _cpu_seconds(runs),
            "final": _rounded(final_returns(runs)),
            "final_before": _rounded(final_returns(runs, phase=0)),
            "after": _rounded(_returns(runs)[..., 1]),
        }
        for (tau, lam), runs in grid.items()
    ]
    data = _header(seeds) | {"best_gae_lambda": best, "runs": records}
    experiment.save(out, f"maml_{seeds[0].task}_sweep", plot, data)


def _title(seeds: Sequence[Settings]) -> str:
    scale = "{task}: {tasks} tasks × {episodes} episodes × {horizon} steps"
    return f"{scale.format(**asdict(seeds[0]))}, {len(seeds)} seed{'s' * (len(seeds) > 1)}"


def _header(seeds: Sequence[Settings]) -> dict[str, Any]:
    return {"settings": asdict(seeds[0]), "seeds": [each.seed for each in seeds]}


def _returns(runs: Runs) -> np.ndarray:
    """[seeds, iterations, before and after]."""
    return np.stack([run["returns"] for run in runs])


def _cpu_seconds(runs: Runs) -> np.ndarray:
    return _rounded([run["cpu_seconds"] for run in runs])


def _phases(returns: ArrayLike) -> dict[str, Any]:
    rounded = _rounded(returns)
    return {"before": rounded[..., 0], "after": rounded[..., 1]}


def _rounded(values: ArrayLike) -> np.ndarray:
    return np.asarray(values, float).round(2)
