"""The distributions besides Gaussians, over checked arrays: a softmax, and a user's own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from anyorder.control.batch import Batch
from anyorder.protocol import Array

_FORBIDDEN = float("-inf")


class Softmax:
    """A categorical distribution. Its actions are one-hot rows."""

    def __init__(self, batch: Batch, logits: Array) -> None:
        xp = batch.xp
        self.batch = batch
        logits = xp.where(logits != _FORBIDDEN, logits, _FORBIDDEN)  # cuts their derivatives
        self._shifted = logits - xp.max(batch.detach(logits), axis=-1, keepdims=True)
        weights = xp.exp(self._shifted)
        self._total = xp.sum(weights, axis=-1, keepdims=True)
        self.probabilities = weights / self._total

    def detached(self) -> "Softmax":
        """The same distribution, as a constant."""
        return Softmax(self.batch, self.batch.detach(self._shifted))

    def possible(self, table: Array) -> Array:
        """`table`, with zero for the actions that cannot be drawn, whatever it holds for them."""
        return self.batch.xp.where(self.probabilities != 0, table, 0.0)

    def pick(self, table: Array, actions: Array) -> Array:
        """Each step's entry for the action that it took."""
        return self.batch.dot(actions, self.batch.xp.where(actions != 0, table, 0.0))

    def log_density(self, actions: Array) -> Array:
        """logπ(a)."""
        return self.pick(self._shifted, actions) - self.batch.xp.log(self._total[..., 0])

    def kl_from(self, old: Self) -> Array:
        """KL(old ‖ self)."""
        gap = old.possible(old._shifted) - old.possible(self._shifted)
        log_ratio = self.batch.xp.log(self._total / old._total)[..., 0]
        return self.batch.dot(old.probabilities, gap) + log_ratio


@dataclass(frozen=True)
class UserFamily:
    """A user's three functions, with their results checked and masked."""

    batch: Batch
    parameters: tuple[Array, ...]
    user_forward: Callable[..., Array]
    user_inverse: Callable[..., Array]
    user_log_density: Callable[..., Array]

    def detached(self) -> Self:
        """The same distribution, as a constant."""
        return replace(self, parameters=tuple(map(self.batch.detach, self.parameters)))

    def forward(self, noise: Array) -> Array:
        """The action that `noise` gives."""
        return self.batch.returned("forward(noise)", self.user_forward(noise, *self.parameters), 1)

    def inverse(self, actions: Array) -> Array:
        """The noise that gives `actions`."""
        noise = self.user_inverse(actions, *self.parameters)
        return self.batch.returned("inverse(actions)", noise, 1)

    def log_density(self, actions: Array) -> Array:
        """logπ(a)."""
        log_probs = self.user_log_density(actions, *self.parameters)
        return self.batch.returned("log_density(actions)", log_probs)

    def gradient_norm(self, actions: Array, residual: Array, slope: Array) -> Array:
        """The squared norm of one step's Stein gradient with respect to its parameters."""
        batch = self.batch
        noise = batch.detach(self.inverse(actions))

        def estimate(i: int, parameter: Array) -> Array:
            changed = (*self.parameters[:i], batch.only(parameter, 1, 1.0))
            moved = replace(self, parameters=changed + self.parameters[i + 1 :])
            pathwise = batch.dot(moved.forward(noise), slope)
            return batch.xp.sum(moved.log_density(actions) * residual + pathwise)

        gradients = (
            batch.backend.gradient(partial(estimate, i))(parameter)
            for i, parameter in enumerate(self.parameters)
        )
        return sum(batch.dot(each, each) for each in gradients)
