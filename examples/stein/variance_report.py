"""The variance study as a plot, a table and data. Errors are one standard error."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import charts
import experiment
import numpy as np
from experiment import State
from matplotlib.axes import Axes
from rich.console import Console
from rich.table import Table

from stein import report, statistics
from stein.settings import Settings

ORDERS = ("gradient", "Hessian-vector product")
PARTS = ("state", "action", "trajectory")
COLOURS = {"value": "k", "state": "grey", "linear": "C0", "quadratic": "C1", "mlp": "C3"}

Records = dict[str, dict[str, Any]]


def write(settings: Settings, header: dict, stages: Mapping[str, State], out: Path) -> None:
    plot, axes = experiment.figure(2 * len(stages), 3)
    plot.set_figheight(3.0 * len(axes))
    data = {"settings": asdict(settings), **header}
    for (stage, state), rows in zip(stages.items(), np.split(axes, len(stages)), strict=True):
        records = _records(state)
        sizes = settings.horizon * np.array(statistics.batch_sizes(header["fresh_rows"]))
        data[stage] = {"return": state["return"].mean(), "steps": sizes, "baselines": records}
        _print(f"{settings.task}, {stage}: variance over the value baseline's", records)
        for order, (by_size, ratios, parts) in enumerate(rows):
            _draw_by_size(by_size, records, order, sizes)
            _draw_ratios(ratios, records, order)
            _draw_split(parts, records, order)
            by_size.set_title(f"{stage}: {ORDERS[order]}")
    for panel, corner, columns in ((axes[0, 0], "left", 5), (axes[0, 2], "right", 1)):
        entries = panel.get_legend_handles_labels()
        plot.legend(*entries, loc=f"outside lower {corner}", ncols=columns, fontsize="small")
    plot.suptitle(settings.task)
    experiment.save(out, f"stein_variance_{report.file_name(settings.task)}", plot, data)


def _records(state: State) -> Records:
    """For each baseline, figures whose first axis is the order. Variances are over `value`'s."""
    names = [key.removesuffix("/split") for key in state if key.endswith("/split")]
    plain, whole = state["value/deviations"], state["value/split"].mean(-1).sum(-1, keepdims=True)
    records = {}
    for name in names:
        own = state[f"{name}/deviations"]
        ratio = own.mean(-1) / plain.mean(-1)
        # The delta method, for a ratio of two means over the same rows.
        _, error = charts.mean_and_error((own - ratio[:, None] * plain).T / plain.mean(-1))
        split, split_error = charts.mean_and_error(np.moveaxis(state[f"{name}/split"], -1, 0))
        figures = {
            "ratio": ratio,
            "ratio_error": error,
            "gap": state[f"{name}/gap"],
            "p_value": state[f"{name}/p_value"],
            "split": split / whole,
            "split_error": split_error / whole,
        }
        records[name] = {key: value.astype(float).round(3) for key, value in figures.items()}
        records[name]["variance_by_steps"] = state[f"{name}/by_size"]
    return records


def _print(title: str, records: Records) -> None:
    columns = ("baseline", "gradient", "gap", "product", "gap", "/".join(PARTS))
    caption = (
        "gap: how far the mean is from the value baseline's, in standard errors, and its p-value. "
        "The last column splits the variance of one step's gradient."
    )
    table = Table(*columns, title=title, caption=caption, box=None)
    for name, record in records.items():
        cells = []
        figures = (record[key] for key in ("ratio", "ratio_error", "gap", "p_value"))
        for ratio, error, gap, p_value in zip(*figures, strict=True):
            agreement = "" if name == "value" else f"{gap:.1f} ({p_value:.2f})"
            cells += [f"{ratio:.2f} ± {error:.2f}", agreement]
        table.add_row(name, *cells, " / ".join(f"{part:.2f}" for part in record["split"][0]))
    Console(width=110, markup=False).print(table)


def _colour(name: str) -> str:
    return COLOURS[name.split("-")[0]]


def _draw_by_size(axes: Axes, records: Records, order: int, sizes: np.ndarray) -> None:
    for name, record in records.items():
        style = ("--" if "minvar" in name else "-") + "o" * name.endswith("trajectory")
        variances = record["variance_by_steps"][order]
        axes.loglog(sizes, variances, style, color=_colour(name), label=name, lw=1, markersize=3)
    axes.set(xlabel="steps in a batch", ylabel="variance")


def _draw_ratios(axes: Axes, records: Records, order: int) -> None:
    ratios, errors = ([x[key][order] for x in records.values()] for key in ("ratio", "ratio_error"))
    axes.barh(list(records), ratios, xerr=errors, color=list(map(_colour, records)), alpha=0.7)
    axes.set(xlabel="variance over the value baseline's", ylim=(len(records) - 0.5, -0.5))
    axes.tick_params(axis="y", labelsize=7)


def _draw_split(axes: Axes, records: Records, order: int) -> None:
    places = np.arange(len(records))
    for index, (part, marker) in enumerate(zip(PARTS, "s^o", strict=True)):
        shares, errors = (
            [x[key][order, index] for x in records.values()] for key in ("split", "split_error")
        )
        options = {"fmt": marker, "color": f"C{2 * index + 2}", "markersize": 3, "lw": 0.8}
        axes.errorbar(shares, places + 0.2 * (index - 1), xerr=errors, label=part, **options)
    axes.set(xlabel="parts of one step's variance", ylim=(len(records) - 0.5, -0.5))
    axes.set_yticks(places, [])
