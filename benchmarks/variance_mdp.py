"""Variance of all-actions on Loaded DiCE's random MDPs: `python -m benchmarks.variance_mdp`

As in that paper: 5 states, 4 actions, 50 steps, 512 episodes a batch, and above order 1 only the
first parameter's derivative is differentiated again. Every estimator has the exact V. Figures are
for orders 1 / 2 / 3, relative to the paper's best setting, `gae_lambda=0`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

import anyorder as ao
from anyorder.conformance import oracle
from anyorder.control import Categorical, with_future_baseline
from anyorder.protocol import Array
from benchmarks import variance

STATES, ACTIONS, HORIZON, ROWS, DISCOUNT = 5, 4, 50, 512, 0.95
REFERENCE = "Loaded DiCE"


class Batch(NamedTuple):
    states: Array
    actions: Array
    rewards: Array
    values: tuple[Array, Array]
    q: dict[str, Array]


def loaded_dice(parameters: Array, batch: Batch, future: bool) -> Array:
    """With `future` it gets the same kind of baseline, from its own terms, for comparison."""
    log_probs = Categorical(logits_of(parameters, batch)).log_prob(batch.actions)
    advantages, variate = td_errors(batch), None
    if future:
        terms = ao.ControlVariate(0.0 * advantages, ao.magic_box(log_probs) * advantages)
        baseline = with_future_baseline(terms, discount=DISCOUNT).sampled
        variate = ao.ControlVariate(baseline, baseline)
    return ao.loaded_dice(log_probs, advantages, discount=DISCOUNT, control_variate=variate)


def all_actions(parameters: Array, batch: Batch, q: str, trusted: bool, future: bool) -> Array:
    """A `trusted` Q gives the advantage too. Otherwise Q is a control variate and no more."""
    logits, table = logits_of(parameters, batch), batch.q[q]
    variate = ao.all_actions(table[batch.states], batch.actions, logits)
    if future:
        variate = with_future_baseline(variate, discount=DISCOUNT)
    from_q = table[batch.states, batch.actions] - batch.values[0]
    advantages = from_q if trusted else td_errors(batch)
    log_probs = Categorical(logits).log_prob(batch.actions)
    return ao.loaded_dice(log_probs, advantages, discount=DISCOUNT, control_variate=variate)


def logits_of(parameters: Array, batch: Batch) -> Array:
    return parameters.reshape(STATES, ACTIONS)[batch.states]


def td_errors(batch: Batch) -> Array:
    return ao.gae(batch.rewards, *batch.values, discount=DISCOUNT, gae_lambda=0.0)


OBJECTIVES: dict[str, Callable[..., Array]] = {
    REFERENCE: loaded_dice,
    "Exact Q, A = Q − V": partial(all_actions, q="exact", trusted=True),
    "Fitted Q, A = Q − V": partial(all_actions, q="fitted", trusted=True),
    "Fitted Q, A = TD error": partial(all_actions, q="fitted", trusted=False),
}
TOWERS = {
    name + ", future baseline" * future: variance.derivatives(partial(objective, future=future))
    for name, objective in OBJECTIVES.items()
    for future in (False, True)
}


def fitted_q(episodes: oracle.Episodes, values: np.ndarray) -> np.ndarray:
    """V plus the mean TD error of each state and action."""
    cells = (episodes.states * ACTIONS + episodes.actions).ravel()
    now, after = episodes.values(values)
    errors = (episodes.rewards + DISCOUNT * after - now).ravel()
    totals, visits = (np.bincount(cells, x, STATES * ACTIONS) for x in (errors, None))
    return values[:, None] + (totals / np.maximum(visits, 1)).reshape(STATES, ACTIONS)


def measure(seed: int, batches: int) -> dict[str, np.ndarray]:
    """One problem's variances. Q is fitted afresh to each previous batch, so its noise counts."""
    rng = np.random.default_rng(seed)
    mdp = oracle.random_mdp(rng, STATES, ACTIONS, DISCOUNT)
    logits, direction = rng.normal(size=(STATES, ACTIONS)), np.eye(STATES * ACTIONS)[0]
    values, exact_q = oracle.values(mdp, logits), oracle.action_values(mdp, logits)
    found: dict[str, list[np.ndarray]] = {name: [] for name in TOWERS}
    episodes = oracle.sample_episodes(mdp, logits, HORIZON, ROWS, rng)
    for _ in range(batches):
        q = {"exact": exact_q, "fitted": fitted_q(episodes, values)}
        episodes = oracle.sample_episodes(mdp, logits, HORIZON, ROWS, rng)
        batch = jax.device_put(Batch(*episodes[:3], episodes.values(values), q))
        for name, tower in TOWERS.items():
            found[name].append(np.asarray(tower(logits.ravel(), direction, batch)))
    along = direction.reshape(logits.shape)
    exact = oracle.return_derivatives(mdp, logits, along, 3, HORIZON, values)[1:]
    return {name: variance.judge(each, direction, exact) for name, each in found.items()}


def main() -> None:
    settings = variance.parse(variance.parser(__doc__, problems=20, batches=100))
    results = [measure(seed, settings.batches) for seed in settings.seeds]
    variance.show("Random MDPs", variance.SUMMARY, variance.summary(results, REFERENCE))


if __name__ == "__main__":
    main()
