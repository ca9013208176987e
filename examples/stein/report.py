"""Learning curves as a plot, a table and data."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import charts
import experiment
import numpy as np
from experiment import State

from stein.settings import Settings


def file_name(task: str) -> str:
    """A task's id may hold a namespace or a module, which a file name cannot."""
    return task.replace("/", "_").replace(":", "_")


def stem(settings: Settings) -> str:
    clipped = "" if settings.clip is None else "_clipped"
    return f"stein_{settings.algorithm}{clipped}_{file_name(settings.task)}"


def curves(settings: Settings, runs: Mapping[str, Sequence[State]], out: Path) -> None:
    plot, [[training, finals]] = experiment.figure(1, 2, sharey=True, width_ratios=[2, 1])
    records = {}
    for place, (name, seeds) in enumerate(runs.items()):
        returns = np.stack([run["returns"] for run in seeds])
        final = charts.last_fifth(returns)
        charts.curve(training, returns, name, f"C{place}", settings.rows * settings.horizon / 1000)
        charts.point(finals, place, final, f"C{place}")
        left = np.median([run["unexplained"] for run in seeds])
        print(f"{settings.task}, {name}: {charts.summary(final)}; ψ leaves {left:.2f} of var(A)")
        records[name] = {
            "final": final.round(1),
            "unexplained": left.round(3),
            "cpu_seconds": np.round([run["cpu_seconds"] for run in seeds], 1),
            "returns": returns.round(1),
        }
    training.set(title="training", xlabel="thousands of steps", ylabel="return")
    training.legend(fontsize="small")
    finals.set(title="last fifth", xticks=[], xlim=(-0.5, len(runs) - 0.5))
    plot.suptitle(f"{settings.algorithm.upper()} on {settings.task}, seeds: {len(seeds)}")
    shared = {name: value for name, value in asdict(settings).items() if name != "baseline"}
    experiment.save(out, stem(settings), plot, {"settings": shared, "baselines": records})
