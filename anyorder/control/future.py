"""A baseline for the derivatives of later steps, which is what is left to cancel above order 1."""

from anyorder.advantages import minus_other_rows
from anyorder.errors import InputError
from anyorder.protocol import Array, Backend
from anyorder.settings import Rate
from anyorder.steps import Steps
from anyorder.variate import ControlVariate, read_variate, variate_arrays


class Entangled(ControlVariate):
    """A control variate from a cross-fitted ψ, so that its rows are not independent."""

    __slots__ = ()


def with_future_baseline(
    control_variate: ControlVariate,
    *,
    discount: Rate,
    terminated: Array | None = None,
    truncated: Array | None = None,
    mask: Array | None = None,
    time_axis: int | None = -1,
    sample_axis: int | None = None,
    backend: Backend | None = None,
) -> ControlVariate:
    """The same control variate, with less variance from order 2 on when `dice_lambda` is 1.

    There, each step's score multiplies the derivatives of every later step. No critic centres
    those, because a critic is a constant. So this adds to both fields

        b_t = the mean over other rows of Σ_{k≥1} γ^k (g_{t+k} − sg g_{t+k}),  g = m − ψ

    which is zero in value and leaves the first derivative as it is. Rows must be independent, so
    ψ must come from earlier batches: a cross-fitted ψ carries each row into the others.

    Args:
        control_variate: From any source.
        sample_axis: As in `leave_one_out`. The other arguments are as in `gae`.
    """
    if control_variate is None:
        raise InputError("control_variate must be a ControlVariate(sampled, expected), but is None")
    if isinstance(control_variate, Entangled):
        raise InputError(
            "control_variate comes from fit_quadratic, whose cross-fit carries each row into the "
            "others and would bias this baseline. Fit a QuadraticModel on the previous batch."
        )
    arrays = variate_arrays("control_variate", control_variate)
    steps = Steps(arrays, terminated, truncated, mask, time_axis, backend, {"discount": discount})
    sampled, expected = read_variate(steps, "control_variate")
    gain = expected - sampled
    gain = gain - steps.backend.stop_gradient(gain)
    future = steps.accumulate(gain, steps.rates["discount"], reverse=True) - gain
    future = steps.only(steps.mask, future)
    baseline = future - minus_other_rows(
        steps, future, steps.batch_axes("sample_axis", sample_axis)
    )
    return ControlVariate(steps.result(sampled + baseline), steps.result(expected + baseline))
