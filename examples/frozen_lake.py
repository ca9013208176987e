"""A gradient and a Hessian-vector product on FrozenLake, against their exact values.

    python examples/frozen_lake.py [--backend NAME]... [--episodes N] [--seed N]

The target is E[Σ_t γ^t r_t + γ^H V(s_H)]: the last term counts only if the time limit H is reached,
and the critic V is a constant. Each row holds a fixed number of whole episodes. Keeping a row's
cut-off episode would change the horizon, and dropping it would favour short episodes.
"""

import argparse
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from scipy.special import softmax

import anyorder as ao
from anyorder.interop.gymnasium import Collector, Rollout

BACKENDS = ("numpy", "torch", "jax", "tensorflow")
MOVES = ("left", "down", "right", "up")
LAKE: dict[str, Any] = {"id": "FrozenLake-v1", "success_rate": 0.8, "max_episode_steps": 7}
ROWS = 128
DISCOUNT = 0.95
TOLERANCE = 4.0  # standard errors

# The policy leans towards one move in each square. The parameters add to each move's logit.
ROUTE = [1, 2, 1, 0, 1, 0, 1, 0, 2, 1, 1, 0, 0, 2, 2, 0]
LOGITS = 2.0 * np.eye(4)[ROUTE]
THETA = np.array([0.1, -0.2, 0.2, 0.0])
VECTOR = np.array([-1.0, 1.0, 1.0, -1.0])


class Table:
    """The environment's own transition table, and exact values from it by dynamic programming."""

    def __init__(self) -> None:
        lake: Any = gymnasium.make(**LAKE).unwrapped
        self.start = lake.initial_state_distrib
        self.rewards, self.carries_on = np.zeros((16, 4)), np.zeros((16, 4, 16))
        for state, action in np.ndindex(16, 4):
            for chance, reached, reward, terminated in lake.P[state][action]:
                self.rewards[state, action] += chance * reward
                self.carries_on[state, action, reached] += chance * (not terminated)
        # What a critic converges to. It is exact, so GAE adds no bias.
        self.critic = self.values(THETA, np.zeros(16), steps=1000)

    def values(self, theta: np.ndarray, final: np.ndarray, steps: int) -> np.ndarray:
        policy = softmax(LOGITS + theta, axis=1)
        for _ in range(steps):
            final = (policy * (self.rewards + DISCOUNT * self.carries_on @ final)).sum(axis=1)
        return final

    def target(self, theta: np.ndarray) -> float:
        return self.start @ self.values(theta, self.critic, LAKE["max_episode_steps"])

    def derivatives(self) -> np.ndarray:
        """The gradient, then the Hessian-vector product, by central differences good to 1e-7."""

        def slope(function: Callable[..., Any], at: np.ndarray, along: np.ndarray) -> Any:
            return (function(at + 1e-4 * along) - function(at - 1e-4 * along)) / 2e-4

        def gradient(at: np.ndarray) -> np.ndarray:
            return np.array([slope(self.target, at, axis) for axis in np.eye(4)])

        return np.concatenate([gradient(THETA), slope(gradient, THETA, VECTOR)])


class Estimate(NamedTuple):
    """The gradient, then the Hessian-vector product."""

    mean: np.ndarray
    standard_error: np.ndarray

    def errors_from(self, exact: np.ndarray) -> np.ndarray:
        return np.abs(self.mean - exact) / self.standard_error


def collect(episodes: int, seed: int) -> Rollout:
    """`episodes` whole episodes in each of `ROWS` environments."""
    envs = gymnasium.make_vec(num_envs=ROWS, disable_env_checker=True, **LAKE)
    random = np.random.default_rng([seed, 1])

    def policy(states: np.ndarray) -> np.ndarray:
        return np.argmax(LOGITS[states] + THETA + random.gumbel(size=(ROWS, 4)), axis=1)

    # Environment i is seeded with seed + i, so spread the seeds out.
    return Collector(envs, seed=seed * ROWS).episodes(policy, episodes)


def estimate(
    backend: Any, rollout: Rollout, critic: np.ndarray, episodes: int, dice_lambda: float = 1.0
) -> Estimate:
    """Each row has its own copy of the parameters, so one pass gives independent estimates."""
    estimator = ao.LoadedDiCE(discount=DISCOUNT, gae_lambda=0.5, dice_lambda=dice_lambda)
    objective = ao.compile(ao.graphs.mdp(), estimator, backend)
    xp = backend.xp

    def array(x: np.ndarray) -> Any:
        return backend.asarray(x.astype(np.float32))

    fixed_logits, chosen = array(LOGITS[rollout.observations]), array(np.eye(4)[rollout.actions])
    values = critic[rollout.observations], critic[rollout.next_observations]

    def total(thetas: Any) -> Any:
        logits = fixed_logits + thetas[:, None, :]
        log_probs = xp.sum(chosen * logits, axis=-1) - xp.log(xp.sum(xp.exp(logits), axis=-1))
        return objective(a=log_probs, r=rollout.rewards, v=values, reduce="sum", **rollout.flags)

    gradient = backend.gradient(total)
    product = backend.gradient(lambda thetas: xp.sum(gradient(thetas) * array(VECTOR)))
    thetas = array(np.tile(THETA, (ROWS, 1)))
    by_row = np.hstack([backend.stop_gradient(f(thetas)) for f in (gradient, product)]) / episodes
    return Estimate(by_row.mean(axis=0), by_row.std(axis=0, ddof=1) / np.sqrt(ROWS))


def show(title: str, found: Estimate, exact: np.ndarray) -> None:
    print(f"\n{title:<26}{'exact':>9}{'estimate':>10}{'std error':>11}{'errors off':>12}")
    labels = [f"{kind}, {move}" for kind in ("gradient", "Hessian-vector") for move in MOVES]
    for row in zip(labels, exact, *found, found.errors_from(exact), strict=True):
        print("  {:<24}{:9.5f}{:10.5f}{:11.5f}{:12.1f}".format(*row))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", action="append", choices=BACKENDS, help="default: all four")
    parser.add_argument("--episodes", type=int, default=200, help=f"in each of {ROWS} rows")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    names = options.backend or BACKENDS
    backends = [importlib.import_module(f"anyorder.backends.{name}") for name in names]

    table = Table()
    exact = table.derivatives()
    rollout = collect(options.episodes, options.seed)
    terminations = (rollout.terminated & rollout.mask).sum()
    time_limits = (rollout.truncated & ~rollout.terminated & rollout.mask).sum()
    print(
        f"{rollout.mask.sum():,} steps, {terminations:,} terminations, {time_limits:,} time limits"
    )

    worst = 0.0
    for backend in backends:
        found = estimate(backend, rollout, table.critic, options.episodes)
        show(backend.name, found, exact)
        worst = max(worst, found.errors_from(exact).max())
    wrong = estimate(backends[0], rollout, table.critic, options.episodes, dice_lambda=0.0)
    show("dice_lambda=0, for contrast", wrong, exact)

    print(f"\nLoaded DiCE is at most {worst:.1f} standard errors off; {TOLERANCE:g} are allowed.")
    return 0 if worst < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
