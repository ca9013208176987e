"""What the control-variate cases share: linear-Gaussian rollouts along a line of policies."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from anyorder import ControlVariate, LoadedDiCE, compile, gae, graphs, loaded_dice
from anyorder.conformance import Comparison, Harness
from anyorder.conformance.oracle import gaussian
from anyorder.conformance.oracle.gaussian import LQG, LinearPolicy
from anyorder.control import FullGaussian, Gaussian
from anyorder.protocol import Array

ORDERS = 4

Estimate = Callable[[Array], Array]
Setting = tuple[LQG, LinearPolicy, LinearPolicy, int]
"""A problem, a policy, a direction, and the number of nodes for each noise."""


@cache
def line() -> Setting:
    """Three steps in one dimension. The nodes suffice for an importance ratio too."""
    one = np.ones((1, 1))
    problem = LQG(0.9 * one, 0.5 * one, np.array([0.8]), horizon=3, discount=0.9)
    policy = LinearPolicy(-0.4 * one, np.array([0.2]), 0.5 * one)
    return problem, policy, LinearPolicy(0.5 * one, np.array([-0.3]), 0.2 * one), 15


@cache
def plane(full: bool) -> Setting:
    """Two steps in two dimensions, with a covariance that depends on the state."""
    rng = np.random.default_rng(0)
    transition, control, gain, turn = 0.6 * rng.normal(size=(4, 2, 2))
    start, offset, shift = rng.normal(size=(3, 2))
    policy = LinearPolicy(gain, offset, np.array([[0.6, 0], [0.3 * full, 0.5]]), 0.2)
    direction = LinearPolicy(turn, shift, np.array([[0.2, 0], [-0.4 * full, 0.3]]))
    return LQG(transition, control, start, horizon=2, discount=0.9), policy, direction, 6


class Rollouts:
    """A setting's quadrature episodes, as the harness's arrays.

    Each episode appears twice, with fresh noise that averages exactly over cubics across the two.
    With `lag`, the policy that acts is `lag` behind along the direction.
    """

    def __init__(self, harness: Harness, setting: Setting, lag: float = 0.0) -> None:
        self.harness, self._lag = harness, lag
        self.problem, self._policy, self._direction, nodes = setting
        pairs: Any = zip(self._policy, self._direction, strict=True)
        acting = LinearPolicy(*(here - lag * along for here, along in pairs))
        once = gaussian.quadrature_episodes(self.problem, acting, nodes)
        states, actions, rewards, weights = (np.concatenate([x, x]) for x in once)
        self._states, size = states[:, :-1], actions.shape[-1]
        signs = np.repeat([1.0, -1.0], len(once.weights))[:, None, None]
        draws = np.sqrt(size) * np.eye(size)[:, None, None] * signs * np.ones_like(actions)
        critic = np.square(states).sum(axis=-1) * (np.arange(states.shape[1]) < rewards.shape[1])
        self.actions, self.noise, self.rewards = map(harness.array, (actions, draws, rewards))
        self.values = harness.array(-critic[:, :-1]), harness.array(-critic[:, 1:])
        self.weights = harness.array(weights / 2)
        self.feature = harness.array(self._states[..., :1])
        self.options: dict[str, Any] = {"backend": harness.backend}

    def mean(self, t: Array) -> Array:
        """The mean of the policy at t."""
        here, along = (self._states @ p.gain.T + p.offset for p in (self._policy, self._direction))
        return self.harness.array(here) + t * self.harness.array(along)

    def diagonal(self, t: Array) -> Gaussian:
        """The policy at t, if its factor is diagonal."""
        here, along = (
            self.harness.array(np.diagonal(x, 0, -2, -1).copy()) for x in self._factors()
        )
        return Gaussian(self.mean(t), here + t * along)

    def full(self, t: Array) -> FullGaussian:
        """The policy at t."""
        here, along = map(self.harness.array, self._factors())
        return FullGaussian(self.mean(t), here + t * along)

    def _factors(self) -> list[np.ndarray]:
        spread = self._policy.spread
        width = np.sqrt(1 + spread * np.square(self._states).sum(axis=-1))[..., None, None]
        return [(width if spread else 1.0) * p.cholesky for p in (self._policy, self._direction)]

    def psi(self, t: Array) -> Callable[[Array], Array]:
        """A cubic that has nothing to do with Q, and shares the policy's parameter."""

        def cubic(actions: Array) -> Array:
            mixed = self.harness.xp.sum(actions, axis=-1)
            return mixed * (mixed * actions[..., 0] + (t + self.feature[..., 0]))

        return cubic

    def by_functions(self, log_probs: Array, variate: ControlVariate | None) -> Array:
        """The mean of `loaded_dice` after `gae`, with the control variate in both."""
        shared: dict[str, Any] = {
            "discount": self.problem.discount,
            "control_variate": variate,
            **self.options,
        }
        advantages = gae(self.rewards, *self.values, gae_lambda=1.0, **shared)
        return self.average(loaded_dice(log_probs, advantages, reduce="none", **shared))

    def by_graph(self, log_probs: Array, variate: ControlVariate) -> Array:
        """The mean of the compiled objective, which is off-policy if there is a lag."""
        estimator = LoadedDiCE(discount=self.problem.discount, off_policy=bool(self._lag))
        objective = compile(graphs.controlled_mdp(stein=True), estimator, self.harness.backend)
        behaviour = None
        if self._lag:
            acting = self.full(self.harness.array(-self._lag))
            behaviour = {"a": acting.log_prob(self.actions, **self.options)}
        nodes: dict[str, Any] = {"a": log_probs, "r": self.rewards, "v": self.values, "c": variate}
        return self.average(objective(**nodes, behaviour_log_probs=behaviour, reduce="none"))

    def average(self, by_row: Array) -> Array:
        """The exact mean of a number for each row."""
        return self.harness.xp.sum(self.weights * by_row)

    def compare(self, estimate: Estimate, orders: int = ORDERS) -> list[Comparison]:
        """An estimator's mean against the return, at each order from 1."""
        exact = gaussian.return_derivatives(self.problem, self._policy, self._direction, orders)
        return self.harness.compare(estimate, [None, *exact[1:]], staged=True)
