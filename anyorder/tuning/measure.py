"""Run a grid of settings over the same batches."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from numbers import Real
from typing import Any

import numpy as np

from anyorder.errors import InputError
from anyorder.protocol import Array, Backend
from anyorder.settings import Rate, checked_count, checked_rate
from anyorder.tuning import jackknife
from anyorder.tuning.derivatives import derivatives
from anyorder.tuning.report import Report, Setting
from anyorder.tuning.trees import Tree, host_vector

GRID = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)


def tune(
    objective: Callable[[Tree, Any, Rate, Rate], Array],
    parameters: Tree,
    batches: Iterable[Any],
    *,
    orders: int = 2,
    direction: Tree = None,
    jit: Callable[..., Any] | None = None,
    backend: Backend | None = None,
    **options: Any,
) -> Report:
    """The bias and variance of an objective's derivatives, at each setting of a grid.

    Args:
        objective: `(parameters, batch, gae_lambda, dice_lambda)` → a mean over episodes.
        parameters, orders, direction, jit, backend: As in `derivatives`.
        batches, options: As in `compare`.
    """
    estimate = derivatives(
        objective, parameters, orders=orders, direction=direction, jit=jit, backend=backend
    )
    return compare(estimate, batches, backend=backend, **options)


def compare(
    estimate: Callable[[Any, float, float], Sequence[Tree]],
    batches: Iterable[Any],
    *,
    gae_lambdas: Iterable[float] = GRID,
    dice_lambdas: Iterable[float] = GRID,
    truth: Sequence[Tree] | None = None,
    unbiased: tuple[float, float] = (1.0, 1.0),
    batch_size: int | None = None,
    backend: Backend | None = None,
) -> Report:
    """`tune` for derivatives that you take yourself, such as a meta-gradient.

    Args:
        estimate: `(batch, gae_lambda, dice_lambda)` → a list with one entry for each order: an
            array, or dicts, lists and tuples of arrays.
        batches: Three or more of one size, drawn independently from one policy. Eight is a good
            start. Each is passed on as it is.
        gae_lambdas, dice_lambdas: The grid's two axes.
        truth: The true derivatives, arranged as `estimate` returns them.
        unbiased: The setting that stands for the truth if that is not given. With an exact critic,
            (0, 1) is unbiased too, and much less noisy.
        batch_size: The episodes in each batch, so that the report can speak of other sizes.
        backend: Needed only for a third party's arrays.
    """
    axes = _axis("gae_lambdas", gae_lambdas), _axis("dice_lambdas", dice_lambdas)
    settings = [Setting(*pair) for pair in product(*axes)]
    if batch_size is not None:
        checked_count("batch_size", batch_size)
    runs = _Runs(estimate, batches, backend)
    if truth is None:
        reference = _setting("unbiased", unbiased)
        targets = runs.at(reference)
    else:
        reference, targets = None, _vectors("truth", truth, backend)
    variances, squared_biases = [], []
    for setting in settings:
        found = targets if setting == reference else runs.at(setting)
        if (sizes := _sizes(found)) != _sizes(targets):
            raise InputError(
                f"The estimates have {sizes} numbers by order, but "
                f"{'truth has' if reference is None else 'at first had'} {_sizes(targets)}"
            )
        variances.append([jackknife.variance(each) for each in found])
        pairs = zip(found, targets, strict=True)
        squared_biases.append([jackknife.squared_mean(each - target) for each, target in pairs])
    if not np.any(variances):
        raise InputError(
            "Every batch gives the same derivatives. The batches must be independent draws, and "
            "the objective must be computed from the parameters that it is passed."
        )
    by_order = (np.swapaxes(each, 0, 1) for each in (variances, squared_biases))
    return Report(settings, *by_order, reference=reference, batch_size=batch_size)


class _Runs:
    """One setting's estimates at a time, so that memory does not grow with the grid."""

    def __init__(self, estimate: Any, batches: Iterable[Any], backend: Backend | None) -> None:
        if not callable(estimate):
            raise InputError(f"estimate must be a function, but is a {type(estimate).__name__}")
        if not isinstance(batches, Iterable) or hasattr(batches, "keys") or _is_record(batches):
            raise InputError(
                f"batches must be a list of batches, but is one {type(batches).__name__}"
            )
        self._estimate, self._batches, self._backend = estimate, list(batches), backend
        if len(self._batches) < jackknife.FEWEST:
            raise InputError(
                f"Too little data: batches has {len(self._batches)}, but an error bar needs "
                f"{jackknife.FEWEST}. Draw more, or split these by episode."
            )

    def at(self, setting: Setting) -> list[np.ndarray]:
        """For each order, [batches, size]."""
        found = [
            _vectors(f"The estimate for batches[{i}] at {setting}", result, self._backend)
            for i, result in enumerate(self._estimate(batch, *setting) for batch in self._batches)
        ]
        for i, each in enumerate(found):
            if _sizes(each) != _sizes(found[0]):
                raise InputError(
                    f"The estimate for batches[{i}] has {_sizes(each)} numbers by order, but that "
                    f"for batches[0] has {_sizes(found[0])}"
                )
        return [np.stack(order) for order in zip(*found, strict=True)]


def _is_record(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def _sizes(by_order: Sequence[np.ndarray]) -> list[int]:
    return [each.shape[-1] for each in by_order]


def _vectors(name: str, by_order: Any, backend: Backend | None) -> list[np.ndarray]:
    stacked = isinstance(by_order, np.ndarray) and by_order.ndim > 1
    if not (stacked or isinstance(by_order, (list, tuple))) or len(by_order) == 0:
        raise InputError(f"{name} must be a list with one entry for each order")
    vectors = [host_vector(name, each, backend) for each in by_order]
    for order, vector in enumerate(vectors, 1):
        if not np.isfinite(vector).all():
            raise InputError(f"{name} is not finite at order {order}")
    return vectors


def _rates(name: str, rates: Any) -> list[float]:
    given = rates.tolist() if hasattr(rates, "tolist") else rates
    listed = list(given) if isinstance(given, Iterable) else [given]
    if not listed or not all(isinstance(rate, Real) for rate in listed):
        raise InputError(f"{name} must hold one or more numbers, but is {rates!r}")
    return [checked_rate(name, rate) for rate in listed]


def _axis(name: str, rates: Any) -> list[float]:
    return sorted(set(_rates(name, rates)))


def _setting(name: str, pair: Any) -> Setting:
    rates = _rates(name, pair)
    if len(rates) != 2:
        raise InputError(f"{name} must be (gae_lambda, dice_lambda), but is {pair!r}")
    return Setting(*rates)
