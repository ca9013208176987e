"""Returns and advantages. They are constants to the objective, so their arrays are detached."""

from collections.abc import Sequence

from anyorder.inputs import Inputs
from anyorder.protocol import AllSum, Array, Backend
from anyorder.settings import Rate
from anyorder.steps import Steps, checked_axis, total
from anyorder.variate import ControlVariate, action_noise, variate_arrays


def gae(
    rewards: Array,
    values: Array,
    next_values: Array,
    *,
    discount: Rate,
    gae_lambda: Rate,
    terminated: Array | None = None,
    truncated: Array | None = None,
    mask: Array | None = None,
    time_axis: int | None = -1,
    control_variate: ControlVariate | None = None,
    backend: Backend | None = None,
) -> Array:
    """Generalised advantage estimates (Schulman et al. 2016).

        δ_t = r_t + γ V'_t − V_t        A_t = δ_t + γτ A_{t+1}

    Args:
        rewards: r_t. Every array here has this shape: any batch axes, and time.
        values: V_t, the value of the state before step t.
        next_values: V'_t, the value of the state that step t led to, before any reset.
        discount: γ.
        gae_lambda: τ. Below 1 it relies on the values being right.
        terminated: True where step t ended its episode for good, so that V'_t is dropped.
        truncated: True where step t was cut short, so that V'_t stands for the rest.
        mask: True on real steps. The others count as absent, and their result is zero.
        time_axis: The axis of time, or None if each element is a one-step episode.
        control_variate: Adds Σ_{k≥1} (γτ)^k c_{t+k} with c = expected − sampled, which cancels
            the noise of later actions. It must belong to the policy that drew them.
        backend: Needed only for a third party's arrays.
    """
    arrays = {"values": values, "rewards": rewards, "next_values": next_values}
    arrays |= variate_arrays("control_variate", control_variate)
    rates = {"discount": discount, "gae_lambda": gae_lambda}
    steps = Steps(arrays, terminated, truncated, mask, time_axis, backend, rates)
    discount, gae_lambda = steps.rates.values()
    errors = td_errors(steps, ["rewards"], "values", "next_values")
    if control_variate is None:
        return steps.result(steps.accumulate(errors, discount * gae_lambda, reverse=True))
    noise = action_noise(steps, "control_variate")
    corrected = steps.accumulate(errors + noise, discount * gae_lambda, reverse=True)
    return steps.result(corrected - noise)


def td_errors(steps: Steps, rewards: Sequence[str], values: str, next_values: str) -> Array:
    """δ_t = r_t + γ V'_t − V_t, where V'_t is dropped on termination, whatever it holds."""
    # Combining the arrays as they were given leaves only one to transpose and to mask.
    *paid, before, after = (
        steps.backend.stop_gradient(steps.as_given(name))
        for name in (*rewards, values, next_values)
    )
    dropped = steps.without_future()
    if dropped is not None:
        after = steps.xp.where(dropped, 0.0, after)
    return steps.adopt(total(paid) + steps.rates["discount"] * after - before)


def discounted_returns(
    rewards: Array,
    *,
    discount: Rate,
    terminated: Array | None = None,
    truncated: Array | None = None,
    mask: Array | None = None,
    time_axis: int | None = -1,
    backend: Backend | None = None,
) -> Array:
    """R_t = r_t + γ R_{t+1} within each episode, with no bootstrap. Arguments are as in `gae`."""
    rates = {"discount": discount}
    steps = Steps({"rewards": rewards}, terminated, truncated, mask, time_axis, backend, rates)
    rewards = steps.constant("rewards")
    return steps.result(steps.accumulate(rewards, steps.rates["discount"], reverse=True))


def leave_one_out(
    returns: Array,
    *,
    terminated: Array | None = None,
    truncated: Array | None = None,
    mask: Array | None = None,
    time_axis: int | None = -1,
    sample_axis: int | None = None,
    backend: Backend | None = None,
) -> Array:
    """Each return minus the mean return of the other rows, at the same step of their episodes.

    A whole row is left out because its episodes are not independent: the length of one decides
    where the next is cut. A step that no other row reaches keeps its return.

    Args:
        returns: Per-step returns or advantages.
        sample_axis: The batch axis whose rows are independent draws of one task. By default all
            rows are pooled. The other arguments are as in `gae`.
    """
    steps = Steps({"returns": returns}, terminated, truncated, mask, time_axis, backend)
    axes = steps.batch_axes("sample_axis", sample_axis)
    return steps.result(minus_other_rows(steps, steps.constant("returns"), axes))


def minus_other_rows(steps: Steps, x: Array, axes: tuple[int, ...]) -> Array:
    """`x`, which is zero on masked steps, minus its leave-one-out mean over `axes`."""
    xp = steps.xp
    real = steps.real()
    position = xp.astype(xp.moveaxis(steps.position() * real, steps.axis, -1), xp.int32)

    def sum_of_others(values: Array) -> Array:
        own = steps.backend.scatter_add(xp.moveaxis(values, steps.axis, -1), position)
        others = (xp.sum(own, axis=axes, keepdims=True) if axes else own) - own
        return xp.moveaxis(steps.backend.gather(others, position), -1, steps.axis)

    count = sum_of_others(real)
    return x - sum_of_others(x) / xp.where(count > 0, count, 1.0)


def normalise(
    advantages: Array,
    *,
    mask: Array | None = None,
    axis: int | Sequence[int] | None = None,
    all_sum: AllSum | None = None,
    backend: Backend | None = None,
) -> Array:
    """(A − mean) / deviation over the real steps. Advantages that are all equal become zero.

    With a control variate or differentiable rewards, pass `normalise=True` to the objective
    instead, so that their terms get the same scale.

    Args:
        advantages: Any shape.
        mask: True on real steps.
        axis: The axes to pool, such as (1, 2) for [tasks, rows, time]. By default, all.
        all_sum: Sums an array over workers, so that they share one mean and deviation.
    """
    steps = Steps({"advantages": advantages}, None, None, mask, None, backend)
    axes = None
    if axis is not None:
        shape = Inputs({"advantages": advantages}, backend).shape("advantages")
        given = axis if isinstance(axis, Sequence) else (axis,)
        axes = tuple(checked_axis("axis", each, "advantages", shape) - 1 for each in given)
    [centred], scale = standardise(
        steps, [(steps.constant("advantages"), steps.mask)], all_sum, axes
    )
    return steps.result(centred / scale)


def standardise(
    steps: Steps,
    advantages: Sequence[tuple[Array, Array | None]],
    all_sum: AllSum | None,
    axes: tuple[int, ...] | None = None,
) -> tuple[list[Array], Array]:
    """Centre each array over the steps where it counts, and find their one pooled deviation."""
    xp = steps.xp

    def total(x: Array) -> Array:
        local = xp.sum(x) if axes is None else xp.sum(x, axis=axes, keepdims=True)
        return local if all_sum is None else all_sum(local)

    centred, counts, spread, level = [], 0.0, 0.0, 0.0
    for x, keep in advantages:
        count = total(xp.ones_like(x) if keep is None else steps.as_number(keep))
        mean = total(steps.only(keep, x)) / xp.where(count > 0, count, 1.0)
        centred.append(steps.only(keep, x - mean))
        counts += count
        spread += total(centred[-1] * centred[-1])
        level += count * mean * mean
    # A spread this small is the rounding of the mean, and must not be blown up to unit size.
    negligible = spread <= level * float(8 * xp.finfo(centred[0].dtype).eps) ** 2
    return centred, xp.sqrt(xp.where(negligible, 1.0, spread / xp.where(negligible, 1.0, counts)))
