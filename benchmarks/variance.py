"""What the variance benchmarks share: derivatives of orders 1 to 3 on JAX, and their tables."""

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from rich.console import Console
from rich.table import Table

from anyorder.protocol import Array

ORDERS = (1, 2, 3)
SUMMARY = ("Relative variance, median", "Worst problem", "RMS standard errors from the truth")

Objective = Callable[[Array, Any], Array]
"""Maps flat parameters and a batch to a scalar."""

Results = Sequence[Mapping[str, np.ndarray]]
"""For each problem, what `judge` says of each estimator."""


def parser(description: str | None, problems: int, batches: int) -> argparse.ArgumentParser:
    """The options that both benchmarks take."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--quick", action="store_true", help="two problems and ten batches")
    options.add_argument("--seed", type=int, default=1000, help="the first problem's seed")
    options.set_defaults(problems=problems, batches=batches)
    return options


def parse(options: argparse.ArgumentParser) -> argparse.Namespace:
    """Read the command line, and turn on float64."""
    jax.config.update("jax_enable_x64", True)
    settings = options.parse_args()
    if settings.quick:
        settings.problems, settings.batches = 2, 10
    settings.seeds = range(settings.seed, settings.seed + settings.problems)
    return settings


def derivatives(objective: Objective, order: int = ORDERS[-1]) -> Callable[..., Array]:
    """(parameters, direction, batch) → [order, P]: the gradient, then its slopes along a line."""

    def tower(parameters: Array, direction: Array, batch: Any) -> Array:
        def found(at: Array, depth: int) -> list[Array]:
            if depth == 1:
                return [jax.grad(objective)(at, batch)]
            lower, slopes = jax.jvp(lambda x: found(x, depth - 1), (at,), (direction,))
            return [*lower, slopes[-1]]

        return jax.numpy.stack(found(parameters, order))

    return jax.jit(tower)


def judge(estimates: Sequence[Array], direction: Array, exact: Array) -> np.ndarray:
    """[2, orders]: the variance across batches, summed over the parameters; and how many standard
    errors the mean along `direction` is from `exact`."""
    along = np.asarray(estimates) @ direction
    error = (along.mean(axis=0) - exact) / along.std(axis=0, ddof=1) * np.sqrt(len(along))
    return np.stack([np.var(estimates, axis=0, ddof=1).sum(axis=-1), error])


def ratios(results: Results, name: str, reference: str) -> np.ndarray:
    """[problems, orders]: one estimator's variance over another's."""
    return np.array([result[name][0] / result[reference][0] for result in results])


def by_order(numbers: Iterable[float]) -> str:
    """Three figures in one cell."""
    return " / ".join(np.format_float_positional(x, 3, fractional=False, trim="-") for x in numbers)


def show(title: str, columns: Sequence[str], rows: Mapping[str, Sequence[str]]) -> None:
    """Print one table."""
    table = Table("Estimator", *columns, title=title)
    for name, cells in rows.items():
        table.add_row(name, *cells)
    Console(width=150).print(table)


def summary(results: Results, reference: str) -> dict[str, list[str]]:
    """Each estimator's cells for the columns in `SUMMARY`."""
    rows = {}
    for name in results[0]:
        relative = ratios(results, name, reference)
        error = np.sqrt(np.mean([np.square(result[name][1]) for result in results], axis=0))
        figures = np.median(relative, axis=0), relative.max(axis=0), error.round(1)
        rows[name] = [by_order(each) for each in figures]
    return rows
