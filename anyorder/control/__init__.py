"""Action-dependent control variates that stay unbiased at every order.

A policy value and a ψ go to a source, which returns the `ControlVariate` that `loaded_dice`, `gae`
and compiled objectives take. See docs/control-variates.md.
"""

from anyorder.control.future import with_future_baseline
from anyorder.control.least_squares import QuadraticModel, fit_quadratic
from anyorder.control.losses import fit_q_loss, min_var_loss
from anyorder.control.policies import (
    Categorical,
    FullGaussian,
    Gaussian,
    Policy,
    Reparameterised,
    Squashed,
)
from anyorder.control.proximal import clipped_ppo, kl
from anyorder.control.quadratic import Quadratic, linearise
from anyorder.control.sources import all_actions, closed_form, gaussian_stein, stein

__all__ = [
    "Categorical",
    "FullGaussian",
    "Gaussian",
    "Policy",
    "Quadratic",
    "QuadraticModel",
    "Reparameterised",
    "Squashed",
    "all_actions",
    "clipped_ppo",
    "closed_form",
    "fit_q_loss",
    "fit_quadratic",
    "gaussian_stein",
    "kl",
    "linearise",
    "min_var_loss",
    "stein",
    "with_future_baseline",
]
