"""TensorFlow's tapes and accumulators: eager, in `tf.function` and under XLA."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from anyorder.conformance.case import Case, Comparison
from anyorder.conformance.cases.transforms import (
    Data,
    Problem,
    compared,
    exact,
    exact_with_rates,
    host_data,
    rates_along,
    tower,
)
from anyorder.conformance.harness import Harness
from anyorder.errors import InputError

Checks = Iterator[Comparison]
TAPES = ("tape",) * 3


def cases() -> Iterator[Case]:
    nestings = (TAPES, ("tape", "tape", "forward"), ("forward", "tape", "tape"))
    checks: dict[str, Any] = {
        f"{how}-{'-'.join(modes)}": partial(nested, how, modes)
        for how, chosen in (("eager", nestings), ("function", nestings[1:]), ("xla", nestings[:2]))
        for modes in chosen
    }
    checks |= {
        "eager-tape-forward-tape": partial(nested, "eager", ("tape", "forward", "tape")),
        "nested-accumulators-raise": _nested_accumulators_raise,
        "tapes-around-function": _tapes_around_function,
        "unknown-dimensions": partial(unknown_dimensions, "function"),
        "keras": _keras,
        "traced-rates": _traced_rates,
    }
    for name, check in checks.items():
        yield Case(f"transforms/tensorflow-{name}", check, only=("tensorflow",))


def _tower(function: Callable[..., Any], modes: tuple[str, ...] = TAPES) -> Any:
    import tensorflow as tf

    def forward(lower: Any) -> Any:
        def orders(theta: Any) -> Any:
            with tf.autodiff.ForwardAccumulator(theta, tf.ones_like(theta)) as accumulator:
                values = lower(theta)
            return *values, accumulator.jvp(values[-1])

        return orders

    def reverse(lower: Any) -> Any:
        def orders(theta: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(theta)
                values = lower(theta)
            return *values, tape.gradient(values[-1], theta)

        return orders

    return tower(function, [forward if mode == "forward" else reverse for mode in modes])


def _run_as(how: str, function: Any, **options: Any) -> Any:
    import tensorflow as tf

    if how == "eager":
        return function
    return tf.function(function, jit_compile=how == "xla", **{"autograph": False, **options})


def nested(how: str, modes: tuple[str, ...], harness: Harness) -> Checks:
    """Tapes and accumulators, innermost first, all run as `how` says."""
    orders = _run_as(how, _tower(Problem(harness), modes))
    return compared(harness, orders(harness.array(0.0)), exact())


def _nested_accumulators_raise(harness: Harness) -> Checks:
    """TensorFlow's own operations are silently wrong there, so the objective must refuse."""
    for how in ("eager", "function", "xla"):
        for modes in (("forward", "forward"), ("forward", "tape", "forward")):
            refused = False
            try:
                _run_as(how, _tower(Problem(harness), modes))(harness.array(0.0))
            except InputError as error:
                refused = "ForwardAccumulator" in str(error)
            yield Comparison(0, True, refused, f"{how} {'-'.join(modes)} is refused")


def _tapes_around_function(harness: Harness) -> Checks:
    function = _run_as("function", Problem(harness).__call__, autograph=True)
    return compared(harness, _tower(function)(harness.array(0.0)), exact())


def unknown_dimensions(how: str, harness: Harness) -> Checks:
    """One trace, for batches of any shape."""
    import tensorflow as tf

    problem = Problem(harness)
    specs = Data(*(tf.TensorSpec([None, None], x.dtype) for x in problem.data))

    def orders(theta: Any, data: Data) -> Any:
        return _tower(partial(problem, data=data))(theta)

    function = _run_as(how, orders, input_signature=[tf.TensorSpec([], tf.float64), specs])
    for data in (host_data(2, 9), host_data(4, 3)):
        found = function(harness.array(0.0), problem.converted(data))
        yield from compared(harness, found, exact(data=data))


def _keras(harness: Harness) -> Checks:
    import keras
    import tensorflow as tf

    problem = Problem(harness)
    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros", dtype="float64")
    model = keras.Sequential([keras.Input((None, 1), dtype="float64"), layer])

    def objective(_: Any) -> Any:
        logits = model(problem.data.slopes[..., None])[..., 0] + problem.data.offsets
        return problem.of_logits(logits, problem.data)

    found = _tower(objective)(layer.kernel.value)
    return compared(harness, [tf.reshape(x, []) for x in found], exact())


def _traced_rates(harness: Harness) -> Checks:
    problem = Problem(harness)
    orders = _run_as(
        "function", _tower(lambda theta: problem.with_rates(theta, rates_along(theta)))
    )
    for at in np.array([0.0, 0.4]):
        yield from compared(harness, orders(harness.array(at)), exact_with_rates(at))
    yield Comparison(0, 1, orders.experimental_get_tracing_count(), "times traced")
