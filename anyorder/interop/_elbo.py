"""The ELBO of a run, as compiled objectives. Pyro and NumPyro share it.

The elements of a plate are the rows of a graph with no time axis, so each pays only for its own
costs. A draw in a plate that a cost is outside of enters with its elements' log-probs summed.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from anyorder.compiler import Objective, compile
from anyorder.interop._sites import Plate, Run, Site, sample_node
from anyorder.ir.estimators import DiCE
from anyorder.ir.graph import Graph
from anyorder.protocol import Array, Backend

_compiled: Callable[..., Objective] = lru_cache(maxsize=64)(compile)

Plates = frozenset[Plate]
Baseline = Callable[[str, Array], Any]
"""From a cost's node and value to a constant of its shape that the run's draws do not affect."""


def costs(run: Run, backend: Backend) -> dict[str, Array]:
    """Each site's part of the ELBO, with an axis for each of its plates."""
    found = {}
    for site in run.sites:
        cost = site.log_prob
        if site.score is not None:
            # This has mean zero at every order, and cancels the noise of ∇ log q itself.
            cost = cost + backend.xp.expm1(backend.stop_gradient(cost) - cost)
        cost = cost * site.scale
        found[site.cost_node] = _summed_to(site.plates(), -cost if site.in_guide else cost, backend)
    return found


def elbo(run: Run, own: dict[str, Array], baseline: Baseline | None, backend: Backend) -> Array:
    """The sum of `own`, which are the run's costs, with the ELBO's derivatives in expectation."""
    xp = backend.xp
    groups: dict[tuple[Plates, frozenset[tuple[str, Plate]]], list[Site]] = {}
    for site in run.sites:
        plates = site.plates()
        mixed = frozenset((name, plate) for plate in plates for name in run.mixing(site, plate))
        groups.setdefault((plates, mixed), []).append(site)

    total = 0.0
    for (plates, mixed), sites in groups.items():
        objective = _compiled(Graph(run.nodes(sites)), DiCE(discount=1.0), backend)
        arrays = {site.cost_node: own[site.cost_node] for site in sites}
        for site in sites:
            # After a branch, a site's very presence is an outcome, and would bias its baseline.
            if baseline is not None and not site.branches:
                node = site.cost_node
                offset = baseline(node, backend.stop_gradient(own[node]))
                arrays[node], total = own[node] - offset, total + xp.sum(offset)
        needed = {each.name for each in objective.plan.inputs}
        for name, draw in run.draws.items():
            if sample_node(name) in needed:
                apart = frozenset(p for p in plates & run.plates[name] if (name, p) not in mixed)
                summed = _summed_to(apart, draw.score, backend)
                arrays[sample_node(name)] = xp.broadcast_to(summed, _shape(plates))
        total = total + objective(reduce="sum", **arrays)
    return total


def mean_elbo(runs: Sequence[Run], backend: Backend) -> Array:
    """The mean over independent runs, whose sites may differ. Each is the others' baseline."""
    each = [costs(run, backend) for run in runs]
    totals: dict[tuple[str, tuple[int, ...]], Array] = {}
    for node, cost in (item for own in each for item in own.items()):
        key = node, tuple(cost.shape)
        totals[key] = totals.get(key, 0.0) + backend.stop_gradient(cost)

    def baseline(node: str, cost: Array) -> Array:
        return mean_of_others(cost, totals[node, tuple(cost.shape)], len(runs))

    estimates = [
        elbo(run, own, baseline if len(runs) > 1 else None, backend)
        for run, own in zip(runs, each, strict=True)
    ]
    return sum(estimates) / len(runs)


def mean_of_others(own: Array, total: Array, count: int) -> Array:
    return (total - own) / (count - 1)


def _shape(plates: Plates) -> tuple[int, ...]:
    sizes = {plate.dim: plate.size for plate in plates}
    return tuple(sizes.get(dim, 1) for dim in range(min(sizes, default=0), 0))


def _summed_to(plates: Plates, x: Array, backend: Backend) -> Array:
    """`x`, summed over every axis but those of `plates`."""
    kept = {plate.dim for plate in plates}
    axes = tuple(dim for dim in range(-x.ndim, 0) if dim not in kept and x.shape[dim] != 1)
    return backend.xp.reshape(backend.xp.sum(x, axis=axes) if axes else x, _shape(plates))
