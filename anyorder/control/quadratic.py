"""Linear and quadratic ψ, whose means under a Gaussian have a closed form."""

from typing import Any, NamedTuple

from anyorder.control.batch import Batch, Psi
from anyorder.protocol import Array, Backend


class Quadratic(NamedTuple):
    """ψ(a) = level + slope·x + ½ xᵀ·curvature·x, where x = a − centre. A part may be left out.

    Attributes:
        centre: Shaped like the actions, or [D] if every step shares it.
        slope: The same.
        curvature: [..., D, D], or [D, D] if every step shares it.
        level: One number a step.
    """

    centre: Array
    slope: Array | None = None
    curvature: Array | None = None
    level: Array | None = None

    def __call__(
        self, actions: Array, *, mask: Array | None = None, backend: Backend | None = None
    ) -> Array:
        """ψ at `actions`, with nothing detached."""
        batch = Batch({**psi_arrays(self), "actions": actions}, mask, backend)
        return evaluate(batch, read_quadratic(batch, self), batch.vectors("actions"))


class CrossFitted(Quadratic):
    """A `Quadratic` for which each row has trained the other rows' ψ."""

    __slots__ = ()


def linearise(
    q: Psi, mean: Array, *, mask: Array | None = None, backend: Backend | None = None
) -> Quadratic:
    """Q-Prop's ψ (Gu et al. 2017): ∇q(μ)·(a − μ), at the detached mean μ.

    Args:
        q: A critic, as a function from actions [..., D] to values [...].
        mean: The policy's mean, [..., D].
        mask: True on real steps.
    """
    batch = Batch({"mean": mean}, mask, backend, "mean")
    centre = batch.detach(batch.vectors("mean"))
    return Quadratic(centre, batch.slope(batch.guarded("q", q), centre))


def psi_arrays(psi: Any) -> dict[str, Array]:
    """The arrays of a `Quadratic`, under the names that errors call them. Other ψ have none."""
    if not isinstance(psi, Quadratic):
        return {}
    return {f"psi.{name}": part for name, part in psi._asdict().items()}


def read_quadratic(batch: Batch, psi: Quadratic, *, detach: bool = False) -> Quadratic:
    """The checked form of what `psi_arrays` named."""
    parts = (
        batch.location("psi.centre"),
        None if psi.slope is None else batch.location("psi.slope"),
        None if psi.curvature is None else batch.scale("psi.curvature", 2, 0.0),
        None if psi.level is None else batch.numbers("psi.level"),
    )
    return Quadratic(*(batch.detach(x) if detach and x is not None else x for x in parts))


def read_psi(batch: Batch, psi: Any, *, detach: bool) -> Psi:
    """Any ψ as a guarded function. Only a `Quadratic` has coefficients that can be detached."""
    if not isinstance(psi, Quadratic):
        return batch.guarded("psi", psi)
    checked = read_quadratic(batch, psi, detach=detach)
    return lambda actions: evaluate(batch, checked, actions)


def evaluate(batch: Batch, psi: Quadratic, actions: Array) -> Array:
    """A checked `Quadratic` at `actions`."""
    offset = actions - psi.centre
    rise = 0.0 if psi.slope is None else psi.slope
    if psi.curvature is not None:
        rise = rise + batch.times(offset, 0.5 * psi.curvature)
    value = batch.dot(rise, offset)
    return batch.only(value if psi.level is None else value + psi.level)
