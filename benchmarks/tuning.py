"""How good the recommended setting is on random MDPs: `python -m benchmarks.tuning`

Each problem has 5 states, 4 actions, 50 steps and a critic with N(0, 10²) noise on each state. The
tool sees eight batches of 512 episodes, and not the truth. A setting's true error at order 2 is its
exact squared bias plus its variance, which is measured on other episodes.
"""

import argparse
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

import anyorder as ao
from anyorder import tuning
from anyorder.backends import jax as backend
from anyorder.conformance import oracle
from anyorder.protocol import Array
from anyorder.tuning import Setting
from benchmarks import variance

STATES, ACTIONS, HORIZON, ROWS, DISCOUNT = 5, 4, 50, 512, 0.95
PILOT, SMALL_BATCHES, SMALL_ROWS = 8, 2000, 8
BATCH_SIZES = (32, ROWS, 8192)
COMPILED = ao.compile(ao.graphs.mdp(), ao.LoadedDiCE(discount=DISCOUNT), backend)

Batch = tuple[Array, ...]


class Problem(NamedTuple):
    mdp: oracle.MDP
    logits: np.ndarray
    critic: np.ndarray
    direction: np.ndarray

    def sample(self, rows: int, rng: np.random.Generator) -> Batch:
        episodes = oracle.sample_episodes(self.mdp, self.logits, HORIZON, rows, rng)
        return jax.device_put((*episodes[:3], *episodes.values(self.critic)))


def random_problem(rng: np.random.Generator) -> Problem:
    """As in the paper, order 2 is the gradient of the first parameter's derivative."""
    mdp = oracle.random_mdp(rng, STATES, ACTIONS, DISCOUNT)
    logits = rng.normal(size=(STATES, ACTIONS))
    critic = oracle.values(mdp, logits) + rng.normal(0, 10, STATES)
    return Problem(mdp, logits, critic, np.eye(logits.size)[0].reshape(logits.shape))


def objective(logits: Array, batch: Batch, gae_lambda: Array, dice_lambda: Array) -> Array:
    states, actions, rewards, *values = batch
    log_probs = jax.nn.log_softmax(logits).ravel()[states * ACTIONS + actions]
    rates = {"gae_lambda": gae_lambda, "dice_lambda": dice_lambda}
    return COMPILED(a=log_probs, r=rewards, v=tuple(values), **rates)


def expected_hessian(problem: Problem, gae_lambda: float, dice_lambda: float) -> np.ndarray:
    """The estimate's exact mean. The oracle's gives one direction at a time, which is too slow."""
    mdp, logits, critic, _ = problem
    chances, size = oracle.policy(mdp, logits), logits.size
    scores = np.eye(size).reshape(STATES, ACTIONS, STATES, ACTIONS)
    scores = (scores - np.einsum("st,sb->stb", np.eye(STATES), chances)[:, None]).reshape(size, -1)
    moves = (chances[..., None] * mdp.transitions).reshape(size, STATES)
    visits, past, total = mdp.initial, np.zeros((STATES, size)), np.zeros((size, size))
    for t, table in enumerate(oracle.expected_advantages(mdp, logits, HORIZON, critic, gae_lambda)):
        centred = table - (chances * table).sum(axis=1, keepdims=True)
        weighted = DISCOUNT**t * (chances * centred).reshape(size, 1) * scores
        own, earlier = np.repeat(visits, ACTIONS)[:, None], np.repeat(past, ACTIONS, axis=0)
        total += weighted.T @ (own * scores + earlier) + earlier.T @ weighted
        visits, past = moves.T @ own[:, 0], dice_lambda * moves.T @ (own * scores + earlier)
    return total


@jax.jit
@partial(jax.vmap, in_axes=(None, None, 0, None, None))
def products(logits: Array, direction: Array, batch: Batch, *rates: Array) -> Array:
    """The Hessian-vector product of each of a stack of batches."""
    gradient = jax.grad(lambda at: objective(at, batch, *rates))
    return jax.jvp(gradient, (logits,), (direction,))[1].ravel()


def true_errors(
    problem: Problem, settings: tuple[Setting, ...], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each setting's squared bias, and its variance on one episode."""
    mdp, logits, critic, direction = problem
    truth = oracle.gradient_derivatives(mdp, logits, direction, 1, HORIZON, critic)[1].ravel()
    means = np.array([expected_hessian(problem, *each) @ direction.ravel() for each in settings])
    checked = dict(zip(Setting._fields, settings[8], strict=True))
    along = oracle.expected_loaded_dice(mdp, logits, direction, 2, HORIZON, critic, **checked)[2]
    np.testing.assert_allclose([means[8, 0], *means[-1]], [along, *truth], atol=1e-9)
    rows = problem.sample(SMALL_BATCHES * SMALL_ROWS, rng)
    stack = [each.reshape(SMALL_BATCHES, SMALL_ROWS, HORIZON) for each in rows]
    spreads = [np.var(products(logits, direction, stack, *each), 0).sum() for each in settings]
    return np.square(means - truth).sum(axis=1), SMALL_ROWS * np.array(spreads)


def measure(seed: int) -> list[list[float]]:
    """For each batch size: the error over the best of the choice, (1, 1) and (0, 0); `settled`."""
    rng = np.random.default_rng(seed)
    problem = random_problem(rng)

    def estimate(batch: Batch, *rates: float) -> list[np.ndarray]:
        return [products(problem.logits, problem.direction, batch, *rates)]

    pilot = [tuple(each[None] for each in problem.sample(ROWS, rng)) for _ in range(PILOT)]
    report = tuning.compare(estimate, pilot, batch_size=ROWS)
    squared_bias, spread = true_errors(problem, report.settings, rng)
    found = []
    for size in BATCH_SIZES:
        choice, mse = report.recommend(batch_size=size), squared_bias + spread / size
        shown = [report.settings.index(each) for each in (choice.setting, (1, 1), (0, 0))]
        found.append([*mse[shown] / mse.min(), choice.settled])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1000, help="the first problem's seed")
    options = parser.parse_args()
    results = np.array([measure(options.seed + k) for k in range(options.problems)])
    columns = ("Problems", "Within 1.5× of the best", "Median", "Worst")
    for size, found in zip(BATCH_SIZES, results.transpose(1, 2, 0), strict=True):
        settled = found[3] == 1
        groups = {"Recommended": found[0], "  settled": found[0, settled]}
        groups |= {"  too little data": found[0, ~settled], "(1, 1)": found[1], "(0, 0)": found[2]}
        rows = {
            name: [f"{len(x)}", f"{np.mean(x <= 1.5):.0%}", f"{np.median(x):.2f}", f"{x.max():.2f}"]
            for name, x in groups.items()
            if len(x)
        }
        variance.show(f"True error over the grid's best, {size} episodes a batch", columns, rows)


if __name__ == "__main__":
    main()
