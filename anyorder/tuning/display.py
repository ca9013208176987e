"""A report as a table and as a plot."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from anyorder.tuning.report import Errors, Recommendation, Report


def with_error(value: float, error: float) -> str:
    return f"{value:.3g} ± {error:.2g}"


def table(report: "Report", errors: "Errors", choice: "Recommendation") -> str:
    from rich.console import Console
    from rich.table import Table

    rows = Table(
        "gae_lambda", "dice_lambda", "bias", "variance", "mean squared error", "", box=None
    )
    for setting, figures in zip(report.settings, np.transpose(errors), strict=True):
        mark = "best" if setting == choice.setting else "rival" * (setting in choice.rivals)
        cells = (with_error(*pair) for pair in figures.reshape(-1, 2))
        rows.add_row(*(f"{rate:g}" for rate in setting), *cells, mark)
    console = Console(width=120, color_system=None, force_jupyter=False)
    with console.capture() as text:
        console.print(rows)
    against = report.reference or "the truth"
    title = f"Order {choice.order}, from {report.batches} batches. Bias is against {against}."
    return "\n".join([title, *map(str.rstrip, text.get().splitlines()), str(choice)])


def plot(report: "Report", batch_size: int | None) -> Any:
    try:
        from matplotlib import colormaps
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("Report.plot needs matplotlib: pip install matplotlib") from error

    # Lines are for `gae_lambda` and x is `dice_lambda`, unless that would leave single points.
    grid = np.array(report.settings)
    across = int(len(set(grid[:, 1])) > 1)
    names = report.settings[0]._fields
    figure = Figure(figsize=(12, 3.1 * report.orders), layout="constrained")
    for order, panels in enumerate(figure.subplots(report.orders, 3, squeeze=False), 1):
        errors, choice = report.errors(order, batch_size), report.recommend(order, batch_size)
        pairs = np.reshape(errors, (3, 2, -1))
        for panel, label, (values, bars) in zip(panels, _LABELS, pairs, strict=True):
            for rate in np.unique(grid[:, 1 - across]):
                on = grid[:, 1 - across] == rate
                style = {"color": colormaps["viridis"](0.9 * rate), "marker": ".", "capsize": 2}
                panel.errorbar(grid[on, across], values[on], bars[on], label=f"{rate:g}", **style)
            panel.set(xlabel=names[across], title=f"order {order}: {label}")
            panel.grid(alpha=0.25)
            if label != "bias" and values.min() > 0:
                panel.set(yscale="log", ylim=(values.min() / 1.5, (values + bars).max() * 1.2))
        panels[2].plot(choice.setting[across], choice.mse, "r*", markersize=13, zorder=3)
        panels[0].set_ylim(bottom=0)
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, title=names[1 - across], loc="outside right upper")
    return figure


_LABELS = ("bias", "variance", "mean squared error")
