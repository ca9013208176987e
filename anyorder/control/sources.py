"""Control variates, by where the mean of ψ comes from. docs/control-variates.md derives them."""

from collections.abc import Sequence
from typing import Any, Literal

from anyorder.control.batch import Batch, Psi
from anyorder.control.future import Entangled
from anyorder.control.normals import FullNormal, Normal
from anyorder.control.policies import (
    CONTINUOUS,
    Categorical,
    FullGaussian,
    Gaussian,
    Policy,
    open_batch,
    require_policy,
)
from anyorder.control.quadratic import (
    CrossFitted,
    Quadratic,
    evaluate,
    psi_arrays,
    read_psi,
    read_quadratic,
)
from anyorder.errors import InputError
from anyorder.protocol import Array, Backend
from anyorder.variate import ControlVariate

CovarianceForm = Literal["first", "second"]


def stein(
    psi: Psi | Quadratic,
    actions: Array,
    policy: Policy,
    *,
    noise: Array | None = None,
    covariance_form: CovarianceForm = "first",
    mask: Array | None = None,
    backend: Backend | None = None,
) -> ControlVariate:
    """The Stein control variate (Liu et al. 2018), unbiased at every order for any smooth ψ.

        sampled = ψ(sg a)        expected = ψ(f_θ(ξ)),  ξ = sg f_θ⁻¹(a) or fresh

    An objective's gradient with respect to ψ's own weights is zero in every sample.

    Args:
        psi: Maps actions [..., D] to one number a step [...], each from that step's action alone.
            It closes over the states, and stands for the advantage Q − V.
        actions: The actions that were taken, [..., D]. They are detached.
        policy: A `Gaussian`, `FullGaussian`, `Squashed` or `Reparameterised`.
        noise: K fresh draws [K, ..., D], independent of the actions; standard normal for a
            Gaussian. They also let `gae` cancel the noise of later actions. By default each
            action's own noise is used, as in the paper.
        covariance_form: Whether a Gaussian's covariance gets its gradient from ψ's "first"
            derivative or from its "second", which costs D more passes through ψ.
        mask: True on real steps. What the others hold reaches no derivative.
        backend: Needed only for a third party's arrays.
    """
    advice = "Stein needs a reparameterisation; for discrete actions use all_actions."
    require_policy("policy", policy, CONTINUOUS, advice)
    others = {**psi_arrays(psi), "noise": noise}
    batch, family, actions = open_batch(policy, actions, others, mask, backend)
    _check_form(covariance_form, family)
    function = policy._adapt(batch, read_psi(batch, psi, detach=True))
    sampled = function(actions)

    def through(draw: Array, point: Array | None = None) -> Array:
        moved = family.forward(draw)
        if point is not None:  # exactly the action in value, so that ψ's own derivatives cancel
            moved = point + _change(batch, moved)
        value = function(moved)
        _require_derivative(batch, function, moved, value)
        if covariance_form == "second" or isinstance(family, FullNormal):
            value = value + _covariance_term(function, family, draw, moved, covariance_form)
        return value

    if noise is None:
        own = batch.detach(family.detached().inverse(actions))
        return _variate(psi, sampled, through(own, actions))
    draws = batch.draws("noise")
    expected = _average([through(draw) for draw in draws])
    if not isinstance(psi, Quadratic):
        # With the policy held still, m − ψ has mean zero and all of the gradient that ψ's weights
        # would get. Taking its change away removes that gradient and adds no bias.
        still = family.detached()
        held = _average([function(still.forward(draw)) for draw in draws])
        expected = expected - _change(batch, held - sampled)
    return _variate(psi, *_centred(batch, sampled, expected))


def gaussian_stein(
    psi: Psi | Quadratic, actions: Array, mean: Array, std: Array, **options: Any
) -> ControlVariate:
    """`stein` for the policy `Gaussian(mean, std)`. It takes the same options."""
    return stein(psi, actions, Gaussian(mean, std), **options)


def closed_form(
    psi: Quadratic,
    actions: Array,
    policy: Gaussian | FullGaussian,
    *,
    mask: Array | None = None,
    backend: Backend | None = None,
) -> ControlVariate:
    """A linear or quadratic ψ with its exact mean, E[ψ] = ψ(μ) + ½⟨curvature, Σ⟩.

    ψ's coefficients are detached. The arguments are as in `stein`.
    """
    advice = "For a Squashed policy pass its Gaussian, with a ψ of the draws before tanh."
    require_policy("policy", policy, (Gaussian, FullGaussian), advice)
    if not isinstance(psi, Quadratic):
        raise InputError(
            f"psi must be a Quadratic to have a closed form, but is a {type(psi).__name__}. "
            "Make one with linearise or fit_quadratic, or use stein."
        )
    batch, normal, actions = open_batch(policy, actions, psi_arrays(psi), mask, backend)
    checked = read_quadratic(batch, psi, detach=True)
    expected = evaluate(batch, checked, normal.mean)
    if checked.curvature is not None:
        expected = batch.only(expected + 0.5 * normal.trace(checked.curvature))
    sampled = evaluate(batch, checked, actions)
    return _variate(psi, *_centred(batch, sampled, expected * batch.xp.ones_like(sampled)))


def all_actions(
    psi: Array,
    actions: Array,
    logits: Array,
    *,
    mask: Array | None = None,
    backend: Backend | None = None,
) -> ControlVariate:
    """The control variate of a discrete policy, with the exact mean Σ_a π(a)·ψ(a).

    Args:
        psi: Q or the advantage of every action, [..., A]. It is detached. A forbidden action's
            entry may hold anything.
        actions: The index of the action that was taken, [...].
        logits: The policy's logits or log-probs, [..., A]. A forbidden action has −inf.
        mask: True on real steps. What the others hold reaches no derivative.
        backend: Needed only for a third party's arrays.
    """
    batch, softmax, actions = open_batch(Categorical(logits), actions, {"psi": psi}, mask, backend)
    table = softmax.possible(batch.detach(batch.vectors("psi")))
    return _centred(batch, batch.dot(table, actions), batch.dot(table, softmax.probabilities))


def _covariance_term(
    psi: Psi, normal: Normal, draw: Array, moved: Array, form: CovarianceForm
) -> Array:
    """A term of mean zero that turns the gradient through L into the paper's, through Σ."""
    batch, still = normal.batch, normal.detached()
    point = batch.detach(moved)
    slope = batch.detach(batch.slope(psi, point))
    pull = normal.scale_transposed(still.whiten_transposed(draw))
    twice = 0.0
    if isinstance(normal, FullNormal):  # on a diagonal, the two gradients agree already
        twice = batch.dot(still.scale_transposed(slope), pull)
        twice = twice - batch.dot(slope, normal.scale(draw))
    if form == "second":
        twice = twice + normal.trace(batch.detach(_hessian(batch, psi, point)))
        twice = twice - batch.dot(normal.scale_transposed(slope), pull)
    return batch.only(0.5 * _change(batch, twice))


def _hessian(batch: Batch, psi: Psi, point: Array) -> Array:
    def row(i: int) -> Array:
        return batch.slope(lambda actions: batch.slope(psi, actions)[..., i], point)

    return batch.xp.stack([row(i) for i in range(batch.size)], axis=-1)


def _change(batch: Batch, x: Array) -> Array:
    return x - batch.detach(x)


def _average(values: Sequence[Array]) -> Array:
    return sum(values[1:], values[0]) / len(values)


def _centred(batch: Batch, sampled: Array, expected: Array) -> ControlVariate:
    """Take off the mean, which must not depend on the action, so that ψ may as well be Q."""
    level = batch.detach(expected)
    return ControlVariate(sampled - level, expected - level)


def _variate(psi: Any, sampled: Array, expected: Array) -> ControlVariate:
    return (Entangled if isinstance(psi, CrossFitted) else ControlVariate)(sampled, expected)


def _check_form(form: Any, family: Any) -> None:
    if form not in ("first", "second"):
        raise InputError(f'covariance_form must be "first" or "second", but is {form!r}')
    if form == "second" and not isinstance(family, Normal):
        raise InputError('covariance_form="second" needs a Gaussian policy, squashed or not')


def _require_derivative(batch: Batch, psi: Psi, actions: Array, value: Array) -> None:
    """Refuse a ψ that was frozen by turning derivatives off, where arrays can tell us so."""
    if getattr(actions, "requires_grad", False) and not value.requires_grad:
        shift = batch.peek(psi(actions + 0.25) - value)
        if shift is not None and (abs(shift) > 0).any():
            raise InputError(
                "psi depends on the actions but passes no derivative to them, which would bias "
                "the estimate. Do not detach it or call it under no_grad: its weights are safe."
            )
