"""The control variate that objectives accept, and its zero-mean correction."""

from typing import Any, NamedTuple

from anyorder.errors import InputError
from anyorder.protocol import Array
from anyorder.steps import Steps


class ControlVariate(NamedTuple):
    """A function ψ of state and action, and its mean under the policy. Both are per-step arrays.

    Attributes:
        sampled: ψ(s_t, a_t) at the detached action.
        expected: An unbiased estimate of E[ψ(s_t, a)] over a ~ π, differentiable in the policy.
    """

    sampled: Array
    expected: Array


def variate_arrays(name: str, variate: Any) -> dict[str, Array]:
    """The fields of an optional control variate, under the names that errors call them."""
    if variate is None:
        return {}
    if not isinstance(variate, ControlVariate):
        raise InputError(
            f"{name} must be a ControlVariate(sampled, expected), but is a {type(variate).__name__}"
        )
    return {f"{name}.sampled": variate.sampled, f"{name}.expected": variate.expected}


def read_variate(steps: Steps, name: str, keep: Array | None = None) -> ControlVariate:
    """The checked form of what `variate_arrays` named."""
    fields = (steps.as_given(f"{name}.{field}") for field in ControlVariate._fields)
    return ControlVariate(*(steps.adopt(each, keep, reused=True) for each in fields))


def action_noise(steps: Steps, name: str, keep: Array | None = None) -> Array:
    """c_t = sg(m_t − ψ_t): it has mean zero, and cancels the noise that action t adds."""
    noise = steps.as_given(f"{name}.expected") - steps.as_given(f"{name}.sampled")
    return steps.adopt(steps.backend.stop_gradient(noise), keep)
