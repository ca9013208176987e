"""Losses that fit ψ, for the user's own optimiser to minimise. The policy gets no gradient.

Take the step on a batch only after that batch has been corrected: a ψ that has seen a sample
biases that sample's estimate.
"""

from typing import Any

from anyorder.control.batch import Batch, Psi
from anyorder.control.families import Softmax
from anyorder.control.policies import CONTINUOUS, Categorical, Policy, open_batch, require_policy
from anyorder.control.quadratic import psi_arrays, read_psi
from anyorder.protocol import Array, Backend


def fit_q_loss(
    psi: Psi | Array,
    actions: Array,
    policy: Policy,
    advantages: Array,
    *,
    mask: Array | None = None,
    backend: Backend | None = None,
) -> Array:
    """FitQ: the mean over steps of (ψ(a) − A)², which regresses V + ψ on Q.

    Args:
        psi: As in `stein`; or for a `Categorical` policy the table that `all_actions` takes.
        actions: The actions that were taken.
        policy: The policy that took them. It is detached.
        advantages: The targets, one a step. They are detached. Their bias does no harm, so
            a low `gae_lambda` is usually best.
        mask: True on real steps.
        backend: Needed only for a third party's arrays.
    """
    batch, family, actions, advantages, psi = _open(psi, actions, policy, advantages, mask, backend)
    sampled = batch.dot(psi, actions) if isinstance(family, Softmax) else psi(actions)
    residual = advantages - sampled
    return batch.mean(residual * residual)


def min_var_loss(
    psi: Psi | Array,
    actions: Array,
    policy: Policy,
    advantages: Array,
    *,
    mask: Array | None = None,
    backend: Backend | None = None,
) -> Array:
    """MinVar: the mean over steps of ‖∇logπ·(A − ψ) + ∇m‖², with m from the action's own noise.

    The gradient is with respect to the policy's outputs at that step, as a stand-in for its
    weights: a Gaussian's mean and covariance, a `Reparameterised` policy's parameters, or the
    logits, where m is the all-actions mean. The arguments are as in `fit_q_loss`.
    """
    batch, family, actions, advantages, psi = _open(psi, actions, policy, advantages, mask, backend)
    if not isinstance(family, Softmax):
        residual, slope = advantages - psi(actions), batch.slope(psi, actions)
        return batch.mean(family.gradient_norm(actions, residual, slope))
    chances = family.probabilities
    centred = psi - batch.dot(psi, chances)[..., None]
    residual = advantages - batch.dot(centred, actions)
    gradient = (actions - chances) * residual[..., None] + chances * centred
    return batch.mean(batch.dot(gradient, gradient))


def _open(
    psi: Any,
    actions: Array,
    policy: Policy,
    advantages: Array,
    mask: Array | None,
    backend: Backend | None,
) -> tuple[Batch, Any, Array, Array, Any]:
    """The call's arrays, with everything but ψ detached."""
    require_policy("policy", policy, (*CONTINUOUS, Categorical))
    discrete = isinstance(policy, Categorical)
    others = {"advantages": advantages, **({"psi": psi} if discrete else psi_arrays(psi))}
    batch, family, actions = open_batch(policy, actions, others, mask, backend)
    family = family.detached()
    if discrete:
        psi = family.possible(batch.vectors("psi"))
    else:
        psi = policy._adapt(batch, read_psi(batch, psi, detach=False))
    return batch, family, actions, batch.detach(batch.numbers("advantages")), psi
