"""Gaussians a = μ + Lξ over checked arrays. The two kinds differ only in how they apply L."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

from anyorder.control.batch import Batch
from anyorder.protocol import Array


@dataclass(frozen=True)
class Normal(ABC):
    """What is written once for both kinds. `factor` is L, and Σ = LLᵀ."""

    batch: Batch
    mean: Array
    factor: Array

    @abstractmethod
    def scale(self, x: Array) -> Array:
        """L x."""

    @abstractmethod
    def scale_transposed(self, x: Array) -> Array:
        """Lᵀ x."""

    @abstractmethod
    def whiten(self, x: Array) -> Array:
        """L⁻¹ x."""

    @abstractmethod
    def whiten_transposed(self, x: Array) -> Array:
        """L⁻ᵀ x."""

    @abstractmethod
    def diagonal(self) -> Array:
        """The diagonal of L."""

    @abstractmethod
    def trace(self, matrix: Array) -> Array:
        """⟨matrix, Σ⟩."""

    @abstractmethod
    def relative_trace(self, other: Self) -> Array:
        """⟨Σ⁻¹, the other's Σ⟩."""

    @abstractmethod
    def covariance_gradient_norm(self, pull: Array, residual: Array, slope: Array) -> Array:
        """‖½(uuᵀ − Σ⁻¹)·residual + ½ sym(u slopeᵀ)‖² over Σ's free entries, where u is `pull`."""

    def detached(self) -> Self:
        """The same distribution, as a constant."""
        detach = self.batch.detach
        return replace(self, mean=detach(self.mean), factor=detach(self.factor))

    def forward(self, noise: Array) -> Array:
        """The action that `noise` gives."""
        return self.mean + self.scale(noise)

    def inverse(self, actions: Array) -> Array:
        """The noise that gives `actions`."""
        return self.whiten(actions - self.mean)

    def log_density(self, actions: Array) -> Array:
        """logπ(a), summed over action dimensions."""
        noise = self.inverse(actions)
        constant = self.batch.size * math.log(2 * math.pi) / 2
        return -0.5 * self.batch.dot(noise, noise) - (self._log_determinant() + constant)

    def kl_from(self, old: Self) -> Array:
        """KL(old ‖ self)."""
        shift = self.inverse(old.mean)
        squares = self.relative_trace(old) + self.batch.dot(shift, shift) - self.batch.size
        return 0.5 * squares + self._log_determinant() - old._log_determinant()

    def gradient_norm(self, actions: Array, residual: Array, slope: Array) -> Array:
        """The squared norm of one step's Stein gradient with respect to μ and Σ."""
        pull = self.whiten_transposed(self.inverse(actions))
        by_mean = pull * residual[..., None] + slope
        by_covariance = self.covariance_gradient_norm(pull, residual, slope)
        return self.batch.dot(by_mean, by_mean) + by_covariance

    def _log_determinant(self) -> Array:
        return self.batch.xp.sum(self.batch.xp.log(self.diagonal()), axis=-1)


class DiagonalNormal(Normal):
    """`factor` holds the standard deviations, [..., D]."""

    def scale(self, x: Array) -> Array:
        return self.factor * x

    def whiten(self, x: Array) -> Array:
        return x / self.factor

    scale_transposed, whiten_transposed = scale, whiten

    def diagonal(self) -> Array:
        return self.factor

    def trace(self, matrix: Array) -> Array:
        return self.batch.dot(_diagonal(self.batch, matrix), self.factor * self.factor)

    def relative_trace(self, other: Self) -> Array:
        ratio = self.whiten(other.factor)
        return self.batch.dot(ratio, ratio)

    def covariance_gradient_norm(self, pull: Array, residual: Array, slope: Array) -> Array:
        score = pull * pull - 1.0 / (self.factor * self.factor)
        twice = score * residual[..., None] + pull * slope
        return 0.25 * self.batch.dot(twice, twice)


class FullNormal(Normal):
    """`factor` holds lower-triangular matrices, [..., D, D]."""

    def scale(self, x: Array) -> Array:
        return self.batch.times(x, self._transposed())

    def scale_transposed(self, x: Array) -> Array:
        return self.batch.times(x, self.factor)

    def whiten(self, x: Array) -> Array:
        if len(self.factor.shape) == 2:  # one small inverse is cheaper than a solve for each step
            return self.batch.times(x, self._inverse_transposed())
        return self._solve(self.factor, x)

    def whiten_transposed(self, x: Array) -> Array:
        if len(self.factor.shape) == 2:
            return self.batch.times(x, self.batch.xp.matrix_transpose(self._inverse_transposed()))
        return self._solve(self._transposed(), x, upper=True)

    def diagonal(self) -> Array:
        return _diagonal(self.batch, self.factor)

    def trace(self, matrix: Array) -> Array:
        return self._inner(matrix, self.batch.xp.matmul(self.factor, self._transposed()))

    def relative_trace(self, other: Self) -> Array:
        ratio = self._solve(self.factor[..., None, :, :], other._transposed())
        return self._inner(ratio, ratio)

    def covariance_gradient_norm(self, pull: Array, residual: Array, slope: Array) -> Array:
        xp, root = self.batch.xp, self._inverse_transposed()
        residual = residual[..., None]
        outer = pull[..., None] * (pull * residual + slope)[..., None, :]
        precision = xp.matmul(root, xp.matrix_transpose(root))
        twice = 0.5 * (outer + xp.matrix_transpose(outer)) - precision * residual[..., None]
        return 0.25 * self._inner(twice, twice)

    def _transposed(self) -> Array:
        return self.batch.xp.matrix_transpose(self.factor)

    def _inverse_transposed(self) -> Array:
        return self._solve(self.factor[..., None, :, :], self.batch.identity(self.batch.size))

    def _inner(self, x: Array, y: Array) -> Array:
        return self.batch.xp.sum(x * y, axis=(-2, -1))

    def _solve(self, factor: Array, x: Array, upper: bool = False) -> Array:
        """Substitution, in operations that every backend differentiates to any order."""
        solved, step = [], -1 if upper else 1
        for i in range(self.batch.size)[::step]:
            column = factor[..., i]
            solved.append(x[..., i] / column[..., i])
            x = x - column * solved[-1][..., None]
        return self.batch.xp.stack(solved[::step], axis=-1)


def _diagonal(batch: Batch, matrix: Array) -> Array:
    return batch.dot(matrix, batch.identity(batch.size))
