"""Objectives as plain functions of arrays. Maximise them; differentiate them to any order."""

from typing import Any

from anyorder.formula import Chain, Choice, Options, log_ratio, objective_per_step
from anyorder.inputs import Inputs
from anyorder.protocol import AllSum, Array, Backend
from anyorder.settings import Rate
from anyorder.steps import Reduce, Steps
from anyorder.variate import ControlVariate, read_variate, variate_arrays


def magic_box(log_probs: Array, *, backend: Backend | None = None) -> Array:
    """exp(x − sg x), elementwise (Foerster et al. 2018): one in value, with derivative box·x′."""
    inputs = Inputs({"log_probs": log_probs}, backend)
    log_probs = inputs.number("log_probs")
    return inputs.xp.exp(log_probs - inputs.backend.stop_gradient(log_probs))


def loaded_dice(
    log_probs: Array,
    advantages: Array,
    *,
    discount: Rate,
    dice_lambda: Rate = 1.0,
    terminated: Array | None = None,
    truncated: Array | None = None,
    mask: Array | None = None,
    time_axis: int | None = -1,
    rewards: Array | None = None,
    control_variate: ControlVariate | None = None,
    behaviour_log_probs: Array | None = None,
    reduce: Reduce = "mean",
    normalise: bool = False,
    all_sum: AllSum | None = None,
    backend: Backend | None = None,
) -> Array:
    """The Loaded DiCE objective (Farquhar et al. 2019).

        J = Σ_t γ^t · exp(v_t) · expm1(d_t) · sg A_t
        d_t = logπ_t − sg logπ_t        v_t = λ (v_{t−1} + d_{t−1})

    Args:
        log_probs: logπ(a_t | s_t) at the detached action, summed over action dimensions. Every
            array here has this shape: any batch axes, and time.
        advantages: A_t, from `gae` or anywhere else. They are detached.
        discount: γ. Pass 1.0 to leave γ^t out.
        dice_lambda: λ. Below 1 it trades bias for variance, above first order only.
        terminated: True where step t ended its episode. It restarts v_t and γ^t.
        truncated: True where step t was cut short. It restarts them too.
        mask: True on real steps. The others count as absent, whatever they hold.
        time_axis: The axis of time, or None if each element is a one-step episode.
        rewards: Makes the value the discounted return, which is otherwise zero, and
            differentiates the rewards' own dependence on the parameters.
        control_variate: An action-dependent baseline. Neither of its fields is detached.
        behaviour_log_probs: The log-probs of the policy that drew the actions, if another did.
            They replace sg logπ_t, and the advantages should be that policy's.
        reduce: "none" gives each row's sum, "sum" their total, and "mean" that total divided by
            the number of episodes.
        normalise: Centre the advantages and divide the whole estimate by their deviation.
        all_sum: Sums an array over workers. The episode count and normalisation then span them
            all, so that the workers' objectives add up to that of the whole batch.
        backend: Needed only for a third party's arrays.
    """
    arrays = {
        "log_probs": log_probs,
        "advantages": advantages,
        "rewards": rewards,
        "behaviour_log_probs": behaviour_log_probs,
        **variate_arrays("control_variate", control_variate),
    }
    rates = {"discount": discount, "dice_lambda": dice_lambda}
    steps = Steps(arrays, terminated, truncated, mask, time_axis, backend, rates)
    off_policy = behaviour_log_probs is not None
    chain = _single_choice(
        steps,
        steps.constant("advantages"),
        None if rewards is None else steps.variable("rewards"),
        steps.as_given("behaviour_log_probs") if off_policy else None,
        None if control_variate is None else read_variate(steps, "control_variate"),
    )
    options = Options(steps.rates["discount"], steps.rates["dice_lambda"], off_policy, normalise)
    return steps.reduce(objective_per_step(steps, [chain], options, all_sum), reduce, all_sum)


def dice(
    log_probs: Array,
    rewards: Array,
    *,
    discount: Rate,
    baseline: Array | None = None,
    terminated: Array | None = None,
    truncated: Array | None = None,
    mask: Array | None = None,
    time_axis: int | None = -1,
    reduce: Reduce = "mean",
    backend: Backend | None = None,
) -> Array:
    """DiCE (Foerster et al. 2018), with the baseline of Mao et al. (2019) if one is given.

        J = Σ_t γ^t · [ exp(d_0 + … + d_t) · r_t − exp(d_0 + … + d_{t−1}) · expm1(d_t) · sg b_t ]

    It is unbiased at every order, for any baseline b_t that does not depend on step t's action or
    on what follows. Nothing is bootstrapped. The other arguments are as in `loaded_dice`.
    """
    arrays = {"log_probs": log_probs, "rewards": rewards, "baseline": baseline}
    steps = Steps(arrays, terminated, truncated, mask, time_axis, backend, {"discount": discount})
    discount = steps.rates["discount"]
    advantages = steps.accumulate(steps.constant("rewards"), discount, reverse=True)
    if baseline is not None:
        advantages = advantages - steps.constant("baseline")
    chain = _single_choice(steps, advantages, steps.variable("rewards"))
    per_step = objective_per_step(steps, [chain], Options(discount, dice_lambda=1.0), None)
    return steps.reduce(per_step, reduce, None)


def lvc(log_probs: Array, advantages: Array, *, discount: Rate, **options: Any) -> Array:
    """LVC (Rothfuss et al. 2018): Σ_t γ^t · expm1(d_t) · sg A_t. Biased above first order.

    It is `loaded_dice` with `dice_lambda=0`, and takes its other options.
    """
    return loaded_dice(log_probs, advantages, discount=discount, dice_lambda=0.0, **options)


def surrogate(
    log_probs: Array,
    advantages: Array,
    *,
    discount: Rate,
    terminated: Array | None = None,
    truncated: Array | None = None,
    mask: Array | None = None,
    time_axis: int | None = -1,
    rewards: Array | None = None,
    reduce: Reduce = "mean",
    backend: Backend | None = None,
) -> Array:
    """The surrogate of Schulman et al. (2015): Σ_t γ^t · d_t · sg A_t. Right at first order only.

    Arguments are as in `loaded_dice`.
    """
    arrays = {"log_probs": log_probs, "advantages": advantages, "rewards": rewards}
    steps = Steps(arrays, terminated, truncated, mask, time_axis, backend, {"discount": discount})
    rewards = None if rewards is None else steps.variable("rewards")
    chain = _single_choice(steps, steps.constant("advantages"), rewards)
    options = Options(steps.rates["discount"], dice_lambda=0.0, first_order=True)
    return steps.reduce(objective_per_step(steps, [chain], options, None), reduce, None)


def _single_choice(
    steps: Steps,
    advantages: Array,
    rewards: Array | None,
    behaviour: Array | None = None,
    variate: ControlVariate | None = None,
) -> Chain:
    ratio = log_ratio(steps, steps.as_given("log_probs"), behaviour, steps.mask)
    return Chain([Choice(ratio, advantages, steps.mask, variate)], ratio, rewards)
