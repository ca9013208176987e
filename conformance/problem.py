"""The small MDP that most cases share, as arrays that depend on one parameter t."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np

from anyorder.conformance import oracle
from anyorder.conformance.batch import ORDERS, Batch, Style
from anyorder.conformance.harness import Harness
from anyorder.conformance.oracle import series
from anyorder.conformance.oracle.biased import with_fixed_bonus
from anyorder.conformance.oracle.exact import log_policy
from anyorder.protocol import Array

DISCOUNT = 0.9
LOGITS = np.array([[0.4, -0.5], [-0.7, 0.2], [0.1, 0.9]])
DIRECTION = np.array([[1.0, -0.6], [-0.8, 0.5], [0.9, -0.3]])
BEHAVIOUR_LOGITS = np.array([[-0.2, 0.1], [0.3, 0.0], [0.6, 0.4]])
WRONG_CRITIC = np.array([2.0, -1.5, 0.7])

_MDP = oracle.MDP(
    initial=np.array([0.6, 0.4, 0.0]),
    transitions=np.array(
        [
            [[0.2, 0.8, 0.0], [0.7, 0.0, 0.3]],
            [[0.0, 0.6, 0.4], [0.9, 0.1, 0.0]],
            [[0.5, 0.5, 0.0], [0.0, 0.3, 0.7]],
        ]
    ),
    rewards=np.array([[1.0, -0.5], [-1.2, 2.5], [0.3, 1.6]]),
    discount=DISCOUNT,
)


@dataclass(frozen=True)
class Problem:
    """The policy is softmax(LOGITS + t·DIRECTION). The plain style has no terminal state.

    Attributes:
        critic: "exact" is the infinite-horizon value of the policy that acts.
    """

    style: Style = "right"
    time_axis: int = -1
    critic: Literal["exact", "wrong"] = "wrong"
    entropy_bonus: float = 0.0
    off_policy: bool = False
    discount: float = DISCOUNT

    @property
    def mdp(self) -> oracle.MDP:
        terminal = () if self.style == "plain" else (2,)
        return replace(
            _MDP, discount=self.discount, terminal=terminal, entropy_bonus=self.entropy_bonus
        )

    @property
    def horizon(self) -> int:
        """Short enough to leave room for padding and for a second episode."""
        return {"plain": 4, "right": 4, "reset-steps": 2}.get(self.style, 3)

    @property
    def acting_logits(self) -> np.ndarray:
        return BEHAVIOUR_LOGITS if self.off_policy else LOGITS

    @property
    def critic_table(self) -> np.ndarray:
        if self.critic != "exact":
            return WRONG_CRITIC
        return oracle.values(with_fixed_bonus(self.mdp, LOGITS), self.acting_logits)

    def acting_return(self, final_values: np.ndarray | None = None) -> float:
        """The return of the policy that acts."""
        mdp = with_fixed_bonus(self.mdp, LOGITS)
        return mdp.initial @ oracle.values(mdp, self.acting_logits, self.horizon, final_values)[0]

    def exact(self, *, bootstrap: bool = True) -> np.ndarray:
        """Orders 0 to 4 of the true return, where the critic or nothing stands for what is cut."""
        final = self.critic_table if bootstrap else None
        return oracle.return_derivatives(self.mdp, LOGITS, DIRECTION, ORDERS, self.horizon, final)

    def expected(self, direction: np.ndarray = DIRECTION, **settings: Any) -> np.ndarray:
        """Orders 0 to 4 of the mean of Loaded DiCE at these settings."""
        return oracle.expected_loaded_dice(
            self.mdp,
            LOGITS,
            direction,
            ORDERS,
            self.horizon,
            self.critic_table,
            behaviour_logits=self.acting_logits,
            **settings,
        )


@cache
def _episodes(problem: Problem) -> oracle.Episodes:
    return oracle.enumerate_episodes(problem.mdp, problem.acting_logits, problem.horizon)


class Rollouts:
    """Every episode of a problem, on a backend. `options` are those of `Batch`.

    Attributes:
        log_probs, rewards: Functions of t.
        flags: The keyword arguments that say where the episodes are.
    """

    def __init__(self, harness: Harness, problem: Problem, **options: Any) -> None:
        mdp, episodes = problem.mdp, _episodes(problem)
        batch = Batch(harness, episodes, problem.style, problem.time_axis, **options)
        self.problem, self.batch, self.episodes, self.flags = problem, batch, episodes, batch.flags
        taken = episodes.states, episodes.actions
        self.log_prob_series = log_policy(mdp, LOGITS, DIRECTION, ORDERS)[:, *taken]
        self.log_probs = batch.curve(self.log_prob_series, weighted=False)
        self.behaviour_log_probs = batch.constant(
            np.log(oracle.policy(mdp, problem.acting_logits))[taken], weighted=False
        )
        if mdp.entropy_bonus:
            bonus = -mdp.entropy_bonus * self.log_prob_series
            self.rewards = batch.curve(series.constant(mdp.rewards[taken], ORDERS) + bonus)
        else:
            rewards = batch.constant(episodes.rewards)
            self.rewards = lambda t: rewards
        values, next_values = episodes.values(problem.critic_table)
        self.values, self.next_values = batch.constant(values), batch.next_values(next_values)

    def true_advantages(self, final_values: np.ndarray | None) -> Array:
        """Q − V of the policy that acts, where `final_values` stand for what is cut."""
        problem, episodes = self.problem, self.episodes
        mdp = with_fixed_bonus(problem.mdp, LOGITS)
        known = mdp, problem.acting_logits, problem.horizon, final_values
        table = oracle.action_values(*known) - oracle.values(*known)[:-1, :, None]
        steps = np.arange(problem.horizon)
        return self.batch.constant(table[steps, episodes.states, episodes.actions])
