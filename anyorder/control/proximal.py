"""What PPO and TRPO need besides `loaded_dice(..., behaviour_log_probs=)`: clipping, and a KL."""

from anyorder.advantages import standardise
from anyorder.control.batch import Batch
from anyorder.control.policies import (
    Categorical,
    FullGaussian,
    Gaussian,
    Policy,
    Squashed,
    require_policy,
)
from anyorder.objectives import loaded_dice
from anyorder.protocol import AllSum, Array, Backend
from anyorder.settings import Rate
from anyorder.steps import Steps
from anyorder.variate import ControlVariate, read_variate, variate_arrays


def clipped_ppo(
    log_probs: Array,
    advantages: Array,
    *,
    behaviour_log_probs: Array,
    clip: Rate = 0.2,
    control_variate: ControlVariate | None = None,
    mask: Array | None = None,
    normalise: bool = False,
    all_sum: AllSum | None = None,
    backend: Backend | None = None,
) -> Array:
    """PPO's clipped objective (Schulman et al. 2017), as a mean over steps, to be maximised.

        min(ρ·A, clip(ρ, 1 − ε, 1 + ε)·A) + C − sg C        C = sg(ρ)·m − ρ·ψ

    Only A is clipped. C has mean zero only if every action counts, so clipping it, or clipping
    by the sign of A − ψ, would change what PPO optimises.

    Args:
        clip: ε, in [0, 1]. The others are as in `loaded_dice`, but steps may come in any order.
    """
    arrays = {
        "log_probs": log_probs,
        "advantages": advantages,
        "behaviour_log_probs": behaviour_log_probs,
        **variate_arrays("control_variate", control_variate),
    }
    steps = Steps(arrays, None, None, mask, None, backend, {"clip": clip})
    xp, log_probs = steps.xp, steps.variable("log_probs")
    advantages, behaviour = steps.constant("advantages"), steps.constant("behaviour_log_probs")
    scale = 1.0
    if normalise:
        [advantages], scale = standardise(steps, [(advantages, steps.mask)], all_sum)
    change = xp.expm1(steps.backend.stop_gradient(log_probs) - behaviour)
    limit = steps.rates["clip"] * xp.abs(advantages)
    clipped = change * advantages > limit
    unclipped = loaded_dice(
        log_probs,
        xp.where(clipped, 0.0, advantages),
        discount=1.0,
        dice_lambda=0.0,
        mask=steps.mask,
        time_axis=None,
        control_variate=control_variate and read_variate(steps, "control_variate"),
        behaviour_log_probs=behaviour,
        all_sum=all_sum,
        backend=steps.backend,
    )
    constant = steps.reduce(advantages + xp.where(clipped, limit, 0.0), "mean", all_sum)
    return (unclipped + constant) / scale


def kl(
    old: Policy, new: Policy, *, mask: Array | None = None, backend: Backend | None = None
) -> Array:
    """KL(old ‖ new) at each step, in closed form. `old` is detached.

    Its mean is PPO's penalty and TRPO's constraint, and its Hessian at `new = old` is the Fisher
    matrix. Both policies are of one family, which is not `Reparameterised`.
    """
    require_policy("new", new, (Gaussian, FullGaussian, Squashed, Categorical))
    require_policy("old", old, (type(new),), "Both policies must be of one family.")
    if isinstance(old, Squashed) and isinstance(new, Squashed):  # a bijection leaves a KL as it is
        return kl(old.gaussian, new.gaussian, mask=mask, backend=backend)
    arrays = new._arrays("new.") | old._arrays("old.")
    batch = Batch(arrays, mask, backend, next(iter(arrays)))
    return batch.only(new._read(batch, "new.").kl_from(old._read(batch, "old.").detached()))
