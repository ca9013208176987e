"""Bad input names its argument and its cause."""

import numpy as np
import pytest

import anyorder as ao
from anyorder import control
from anyorder.control import Categorical, FullGaussian, Gaussian, Quadratic

V, N = np.ones((4, 3, 2)), np.ones((4, 3))
POLICY = Gaussian(V, 1.0)


def psi(actions):
    return actions[..., 0]


def keep(x, _):
    return x


OWN = control.Reparameterised((V,), keep, keep, keep)
MODEL = control.QuadraticModel.fit(V, V, V, N)

REFUSALS = {
    r"psi\(actions\) has shape \[4, 3, 1\].*Squeeze": lambda: ao.gaussian_stein(
        lambda a: a[..., :1], V, V, 1.0
    ),
    r"psi\(actions\) has shape \[4, 3, 2\].*sum over": lambda: control.stein(abs, V, POLICY),
    r"psi\(actions\) has shape \[\]": lambda: control.stein(np.sum, V, POLICY),
    r"psi\(actions\) must be an array": lambda: control.stein(lambda a: None, V, POLICY),
    "psi must be a function": lambda: control.stein(N, V, POLICY),
    r"mean has shape \[4, 3, 1\], but actions": lambda: Gaussian(V[..., :1], 1.0).log_prob(V),
    r"mean has shape \[3, 2\], but actions": lambda: Gaussian(V[0], 1.0).log_prob(V),
    r"std has shape \[4, 3\], but actions": lambda: Gaussian(V, N).log_prob(V),
    r"std has shape \[3, 2\], but actions": lambda: Gaussian(V, V[0]).log_prob(V),
    "std must be positive": lambda: Gaussian(V, [0.0, 1.0]).log_prob(V),
    "std must be an array": lambda: Gaussian(V, None).log_prob(V),
    r"cholesky has shape \[2\]": lambda: FullGaussian(V, [1.0, 1.0]).log_prob(V),
    "cholesky must be lower-tri": lambda: FullGaussian(V, [[2, 1], [1, 2]]).log_prob(V),
    "with a positive diagonal": lambda: FullGaussian(V, [[2, 0], [1, -2]]).log_prob(V),
    r"actions has shape \[\].*last axis": lambda: Gaussian(0.0, 1.0).log_prob(0.5),
    r"mask has shape \[4, 3, 2\]": lambda: POLICY.log_prob(V, mask=V),
    r"noise has shape \[4, 3, 2\].*one more axis": lambda: control.stein(psi, V, POLICY, noise=V),
    r"noise\[k\] has shape \[1, 3, 2\]": lambda: control.stein(psi, V, POLICY, noise=V[:, None]),
    "covariance_form must be": lambda: control.stein(psi, V, POLICY, covariance_form=2),
    "needs a Gaussian": lambda: control.stein(psi, V, OWN, covariance_form="second"),
    "needs a reparameterisation": lambda: control.stein(psi, N, Categorical(V)),
    "gaussian must be": lambda: control.Squashed(OWN),
    "parameters must be a tuple": lambda: control.Reparameterised(V, keep, keep, keep),
    "inverse must be a function": lambda: control.Reparameterised((V,), keep, V, keep),
    r"log_density\(actions\) has shape.*sum over": lambda: OWN.log_prob(V),
    "psi must be a Quadratic": lambda: control.closed_form(psi, V, POLICY),
    "pass its Gaussian": lambda: control.closed_form(Quadratic(V), V, control.Squashed(POLICY)),
    r"psi.curvature has shape \[4, 3, 2\]": lambda: Quadratic(V, curvature=V)(V),
    r"psi has shape \[4, 3\], but logits": lambda: ao.all_actions(N, N, V),
    r"actions has shape \[4, 3, 2\]": lambda: ao.all_actions(V, V, V),
    "actions must be whole numbers from 0 to 1": lambda: ao.all_actions(V, 2 * N, V),
    r"advantages has shape \[4, 3, 1\]": lambda: control.fit_q_loss(psi, V, POLICY, N[..., None]),
    "policy must be": lambda: control.min_var_loss(psi, V, V, N),
    "one row": lambda: control.fit_quadratic(V[0], V[0], V[0], N[0]),
    "folds must be": lambda: control.fit_quadratic(V, V, V, N, folds=1),
    "ridge must be": lambda: control.fit_quadratic(V, V, V, N, ridge=-1),
    r"features\[..., 0\] has shape \[4\]": lambda: control.fit_quadratic(N, V, V, N),
    "limit is 4096": lambda: control.fit_quadratic(np.ones((4, 3, 2000)), V, V, N),
    "was fitted on 2 and 2": lambda: MODEL.at(V[..., :1], V),
    "would bias this baseline": lambda: control.with_future_baseline(
        control.closed_form(control.fit_quadratic(V, V, V, N), V, POLICY), discount=0.9
    ),
    "one family": lambda: control.kl(Categorical(V), POLICY),
    "clip must be": lambda: control.clipped_ppo(N, N, behaviour_log_probs=N, clip=-0.2),
    "control_variate must be": lambda: control.with_future_baseline(None, discount=0.9),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(ao.InputError, match=message):
        REFUSALS[message]()


def test_a_stein_node_needs_a_reparameterised_score():
    with pytest.raises(ao.GraphError, match="reparameteri"):
        graph = ao.graphs.controlled_mdp(stein=True).with_nodes(a=ao.Score("s"))
        ao.plan(graph, ao.LoadedDiCE(discount=0.9))
