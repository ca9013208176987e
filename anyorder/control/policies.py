"""Policies as frozen values. Each holds a network's outputs for a batch of steps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from anyorder.control.batch import Batch, Psi
from anyorder.control.families import Softmax, UserFamily
from anyorder.control.normals import DiagonalNormal, FullNormal, Normal
from anyorder.errors import InputError
from anyorder.protocol import Array, Backend


class Policy(ABC):
    """The base of the policy values. Actions are [..., D], or [...] for a `Categorical`."""

    _lead: ClassVar[str] = "actions"

    def log_prob(
        self, actions: Array, *, mask: Array | None = None, backend: Backend | None = None
    ) -> Array:
        """logπ at the detached actions, summed over action dimensions: what objectives take.

        It is zero on masked steps, and what they hold reaches no derivative.
        """
        batch, family, actions = open_batch(self, actions, {}, mask, backend)
        return batch.only(self._log_density(batch, family, actions))

    @abstractmethod
    def _arrays(self, prefix: str = "") -> dict[str, Array]:
        """The policy's arrays, under the names that errors call them."""

    @abstractmethod
    def _read(self, batch: Batch, prefix: str = "") -> Any:
        """The distribution over the checked form of what `_arrays` named."""

    def _read_actions(self, batch: Batch) -> Array:
        return batch.actions()

    def _log_density(self, batch: Batch, family: Any, actions: Array) -> Array:
        return family.log_density(actions)

    def _adapt(self, batch: Batch, psi: Psi) -> Psi:
        """ψ as a function of the variable that `actions` holds."""
        return psi


@dataclass(frozen=True, eq=False)
class Gaussian(Policy):
    """A Gaussian with independent dimensions.

    Attributes:
        mean: Shaped like the actions, or [D] if every step shares it.
        std: The standard deviations: shaped like the actions, [D], or a number.
    """

    mean: Array
    std: Array

    def _arrays(self, prefix: str = "") -> dict[str, Array]:
        return {f"{prefix}mean": self.mean, f"{prefix}std": self.std}

    def _read(self, batch: Batch, prefix: str = "") -> Normal:
        mean, std = batch.location(f"{prefix}mean"), batch.scale(f"{prefix}std", 1, 1.0)
        message = f"{prefix}std must be positive. If it holds log-deviations, pass their exp."
        return DiagonalNormal(batch, mean, batch.refuse(std, std <= 0, message))


@dataclass(frozen=True, eq=False)
class FullGaussian(Policy):
    """A Gaussian with covariance LLᵀ.

    Attributes:
        mean: Shaped like the actions, or [D] if every step shares it.
        cholesky: L, lower-triangular with a positive diagonal: [..., D, D], or [D, D].
    """

    mean: Array
    cholesky: Array

    def _arrays(self, prefix: str = "") -> dict[str, Array]:
        return {f"{prefix}mean": self.mean, f"{prefix}cholesky": self.cholesky}

    def _read(self, batch: Batch, prefix: str = "") -> Normal:
        import numpy as np

        name, eye = f"{prefix}cholesky", batch.identity(batch.size)
        mean, factor = batch.location(f"{prefix}mean"), batch.scale(name, 2, eye)
        lower = batch.constant(np.tri(batch.size))
        wrong = ((lower == 0) & (factor != 0)) | ((eye == 1) & (factor <= 0))
        message = (
            f"{name} must be lower-triangular with a positive diagonal. "
            "If it holds a covariance, pass its Cholesky factor."
        )
        return FullNormal(batch, mean, batch.refuse(factor, wrong, message) * lower)


@dataclass(frozen=True, eq=False)
class Squashed(Policy):
    """tanh of a Gaussian. Pass as `actions` the draws before tanh; ψ is given them after it.

    A saturated action has lost its draw (tanh 10 is 1 in float32), so none is ever inverted.
    """

    gaussian: Gaussian | FullGaussian

    def __post_init__(self) -> None:
        require_policy("gaussian", self.gaussian, (Gaussian, FullGaussian))

    def _arrays(self, prefix: str = "") -> dict[str, Array]:
        return self.gaussian._arrays(prefix)

    def _read(self, batch: Batch, prefix: str = "") -> Normal:
        return self.gaussian._read(batch, prefix)

    def _log_density(self, batch: Batch, family: Any, actions: Array) -> Array:
        xp = batch.xp
        size = xp.abs(actions)
        log_cosh = size + xp.log1p(xp.exp(-2.0 * size)) - math.log(2)
        return family.log_density(actions) + 2.0 * xp.sum(log_cosh, axis=-1)

    def _adapt(self, batch: Batch, psi: Psi) -> Psi:
        return lambda draws: psi(batch.xp.tanh(draws))


@dataclass(frozen=True, eq=False)
class Reparameterised(Policy):
    """Any policy whose action is a smooth function of noise, on a support that is fixed.

    Attributes:
        parameters: A tuple of the network's outputs, each [..., P] for any P.
        forward: (noise, *parameters) → actions, where the noise is shaped like the actions.
        inverse: (actions, *parameters) → noise. It need not be differentiable.
        log_density: (actions, *parameters) → logπ, summed over action dimensions.
    """

    parameters: Sequence[Array]
    forward: Callable[..., Array]
    inverse: Callable[..., Array]
    log_density: Callable[..., Array]

    def __post_init__(self) -> None:
        if not isinstance(self.parameters, (tuple, list)) or not self.parameters:
            raise InputError("parameters must be a tuple of one or more arrays, such as (rate,)")
        for name in ("forward", "inverse", "log_density"):
            if not callable(getattr(self, name)):
                raise InputError(f"{name} must be a function, but is {getattr(self, name)!r}")

    def _arrays(self, prefix: str = "") -> dict[str, Array]:
        return {f"{prefix}parameters[{i}]": each for i, each in enumerate(self.parameters)}

    def _read(self, batch: Batch, prefix: str = "") -> UserFamily:
        parameters = tuple(batch.features(name, 1.0) for name in self._arrays(prefix))
        return UserFamily(batch, parameters, self.forward, self.inverse, self.log_density)


@dataclass(frozen=True, eq=False)
class Categorical(Policy):
    """A choice among A actions, which are whole numbers from 0.

    Attributes:
        logits: [..., A], normalised or not. A forbidden action has −inf.
    """

    logits: Array

    _lead: ClassVar[str] = "logits"

    def _arrays(self, prefix: str = "") -> dict[str, Array]:
        return {f"{prefix}logits": self.logits}

    def _read(self, batch: Batch, prefix: str = "") -> Softmax:
        return Softmax(batch, batch.vectors(f"{prefix}logits"))

    def _read_actions(self, batch: Batch) -> Array:
        """One-hot rows."""
        xp, actions = batch.xp, batch.detach(batch.numbers("actions"))
        chosen = xp.astype(actions[..., None] == batch.constant(range(batch.size)), batch.dtype)
        message = f"actions must be whole numbers from 0 to {batch.size - 1}, to index the logits"
        return batch.refuse(chosen, xp.sum(chosen, axis=-1, keepdims=True) == 0, message)


CONTINUOUS = (Gaussian, FullGaussian, Squashed, Reparameterised)


def require_policy(name: str, policy: Any, kinds: tuple[type, ...], advice: str = "") -> None:
    """Refuse a policy that is none of `kinds`."""
    if not isinstance(policy, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise InputError(
            f"{name} must be an anyorder.control.{names}, but is a {type(policy).__name__}. "
            f"{advice}".strip()
        )


def open_batch(
    policy: Policy,
    actions: Array,
    others: Mapping[str, Any],
    mask: Array | None,
    backend: Backend | None,
) -> tuple[Batch, Any, Array]:
    """A call's batch, the policy's distribution over it, and the detached actions."""
    # The policy goes first, because the first array sets the dtype and the device.
    arrays = {**policy._arrays(), "actions": actions, **others}
    batch = Batch(arrays, mask, backend, policy._lead)
    return batch, policy._read(batch), policy._read_actions(batch)
