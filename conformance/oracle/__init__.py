"""Problems with known derivatives, for testing any estimator.

They are computed with NumPy and SciPy alone: no automatic differentiation, and no estimator code.
"""

from anyorder.conformance.oracle.biased import (
    expected_advantages,
    expected_loaded_dice,
    expected_surrogate,
)
from anyorder.conformance.oracle.exact import (
    action_value_derivatives,
    action_values,
    gradient,
    gradient_derivatives,
    hessian,
    return_derivatives,
    value_derivatives,
    values,
)
from anyorder.conformance.oracle.mdp import (
    MDP,
    Episodes,
    enumerate_episodes,
    policy,
    random_mdp,
    sample_episodes,
)
from anyorder.conformance.oracle.series import hessian_from

__all__ = [
    "MDP",
    "Episodes",
    "action_value_derivatives",
    "action_values",
    "enumerate_episodes",
    "expected_advantages",
    "expected_loaded_dice",
    "expected_surrogate",
    "gradient",
    "gradient_derivatives",
    "hessian",
    "hessian_from",
    "policy",
    "random_mdp",
    "return_derivatives",
    "sample_episodes",
    "value_derivatives",
    "values",
]
