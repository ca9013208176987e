"""What the estimators give on average on an MDP, at any setting, biased or not."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from anyorder.conformance.oracle import series
from anyorder.conformance.oracle.exact import log_policy, values
from anyorder.conformance.oracle.mdp import MDP, count, policy, table
from anyorder.errors import InputError


def with_fixed_bonus(mdp: MDP, logits: ArrayLike) -> MDP:
    """The MDP whose rewards hold this policy's entropy bonus as a constant, whoever acts."""
    bonus = -mdp.entropy_bonus * log_policy(mdp, logits, None, 0)[0]
    return replace(mdp, rewards=mdp.rewards + bonus, entropy_bonus=0.0)


def expected_advantages(
    mdp: MDP, logits: ArrayLike, horizon: int, critic: ArrayLike, gae_lambda: float = 1.0
) -> np.ndarray:
    """[horizon, S, A]: the mean of GAE given s_t and a_t. `critic` is [S] or [horizon + 1, S]."""
    shape = (count("horizon", horizon) + 1, len(mdp.initial))
    by_step = np.broadcast_to(table("critic", critic, shape[1:], shape), shape)
    chances, trace = policy(mdp, logits), _rate("gae_lambda", gae_lambda)
    rewards = with_fixed_bonus(mdp, logits).rewards
    advantages = np.zeros((horizon + 1, *rewards.shape))
    for t in reversed(range(horizon)):
        onward = by_step[t + 1] + trace * (chances * advantages[t + 1]).sum(axis=-1)
        advantages[t] = rewards + mdp.discount * mdp.continuing @ onward - by_step[t, :, None]
    return advantages[:-1]


def expected_loaded_dice(
    mdp: MDP,
    logits: ArrayLike,
    direction: ArrayLike,
    orders: int,
    horizon: int,
    critic: ArrayLike | None = None,
    *,
    gae_lambda: float = 1.0,
    dice_lambda: float = 1.0,
    discount_steps: bool = True,
    behaviour_logits: ArrayLike | None = None,
) -> np.ndarray:
    """Orders 0 to `orders` of the mean of Loaded DiCE, without the value that `rewards=` adds.

    With π₀ the policy that acts, term t sees step k < t under the unnormalised policy
    π₀·(π/π₀)^(λ^(t−k)), and its own step under π − π₀. `critic` is as in `expected_advantages`,
    and by default is π₀'s exact infinite-horizon value. An entropy bonus is always π's.
    """
    acting = logits if behaviour_logits is None else behaviour_logits
    fixed = with_fixed_bonus(mdp, logits)
    critic = values(fixed, acting) if critic is None else critic
    advantages = expected_advantages(fixed, acting, horizon, critic, gae_lambda)
    old, log_new = policy(mdp, acting), log_policy(mdp, logits, direction, orders)
    log_ratio = log_new - series.constant(np.log(old), orders)
    new = series.exp(log_new)
    bonus_change = -mdp.entropy_bonus * (log_new - series.constant(log_new[0], orders))
    bonus = series.multiply(new, bonus_change).sum(axis=-1)
    # `since` carries a state distribution from step 0 to step t, so it grows at its early end.
    since, total = series.constant(np.eye(len(old)), orders), np.zeros(orders + 1)
    for t in range(horizon):
        gain = ((new - series.constant(old, orders)) * advantages[t]).sum(axis=-1) + bonus
        weight = mdp.discount**t if discount_steps else 1.0
        total += weight * series.multiply(mdp.initial @ since, gain, np.matmul)
        tilted = old * series.exp(_rate("dice_lambda", dice_lambda) ** (t + 1) * log_ratio)
        since = series.multiply(np.einsum("ksa,sat->kst", tilted, mdp.continuing), since, np.matmul)
    return series.derivatives(total)


def expected_surrogate(
    mdp: MDP,
    logits: ArrayLike,
    direction: ArrayLike,
    orders: int,
    horizon: int,
    critic: ArrayLike | None = None,
    *,
    gae_lambda: float = 1.0,
) -> np.ndarray:
    """The same for Σ_t γ^t · (d_t · A_t + r_t − sg r_t)."""
    critic = values(mdp, logits) if critic is None else critic
    advantages = expected_advantages(mdp, logits, horizon, critic, gae_lambda) - mdp.entropy_bonus
    chances, change = policy(mdp, logits), log_policy(mdp, logits, direction, orders)
    change[0] = 0
    visits, total = mdp.initial, np.zeros(orders + 1)
    for t in range(horizon):
        total += np.einsum("s,sa,ksa->k", visits, chances * advantages[t], change)
        visits = mdp.discount * np.einsum("s,sa,sat->t", visits, chances, mdp.continuing)
    return series.derivatives(total)


def _rate(name: str, rate: float) -> float:
    if not 0 <= rate <= 1:
        raise InputError(f"{name} must be in [0, 1], but is {rate}")
    return rate
