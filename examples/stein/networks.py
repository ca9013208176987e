"""The policy, V and each shape of ψ. V and ψ have networks of one size."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

import anyorder as ao
from anyorder import control

POLICY_WIDTH, CRITIC_WIDTH = 64, 100
FIRST_LOG_STD = -0.5
FRESH_PAIRS = 4

OfActions = Callable[[Tensor], Tensor]
"""ψ as `anyorder.control` takes it. A `Quadratic` is one too."""


def mlp(inputs: int, width: int, outputs: int, activation: type[nn.Module]) -> nn.Sequential:
    """Two hidden layers, and an output that starts near zero."""
    layers = [nn.Linear(inputs, width), nn.Linear(width, width), nn.Linear(width, outputs)]
    for layer, gain in zip(layers, (2**0.5, 2**0.5, 0.01), strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], activation(), layers[1], activation(), layers[2])


def critic(inputs: int, outputs: int = 1) -> nn.Sequential:
    """Smooth, since ψ's derivatives in the action enter the estimate."""
    return mlp(inputs, CRITIC_WIDTH, outputs, nn.SiLU)


class Moments(nn.Module):
    """The mean and deviation of all that `update` has seen."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.count = nn.Buffer(torch.zeros(()))
        self.mean, self.std = nn.Buffer(torch.zeros(shape)), nn.Buffer(torch.ones(shape))

    def update(self, rows: Tensor) -> None:
        x = rows.flatten(0, 1)
        self.count += len(x)
        share, shift = len(x) / self.count, x.mean(0) - self.mean
        within = torch.lerp(self.std.square(), x.var(0, correction=0), share)
        self.std = (within + share * (1 - share) * shift.square()).sqrt().clip(min=1e-4)
        self.mean += share * shift

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.std).clip(-10, 10)


class Policy(nn.Module):
    def __init__(self, states: int, actions: int) -> None:
        super().__init__()
        self.mean = mlp(states, POLICY_WIDTH, actions, nn.Tanh)
        self.log_std = nn.Parameter(torch.full((actions,), FIRST_LOG_STD))

    def forward(self, states: Tensor) -> control.Gaussian:
        return control.Gaussian(self.mean(states), self.log_std.exp())


class Psi(nn.Module):
    """ψ's weights, in units of `scale`. `centres` is the mean of the policy that acted."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Buffer(torch.ones(()))

    def forward(self, states: Tensor, centres: Tensor) -> OfActions:
        raise NotImplementedError

    def regressed(self, states: Tensor, centres: Tensor) -> OfActions:
        """What FitQ fits."""
        return self(states, centres)

    def variate(
        self, states: Tensor, centres: Tensor, actions: Tensor, policy: control.Gaussian
    ) -> ao.ControlVariate:
        """The correction for each step's own action."""
        return control.closed_form(self(states, centres), actions, policy)

    def later(self, states: Tensor, actions: Tensor, policy: control.Gaussian) -> ao.ControlVariate:
        """The correction for later actions, whose mean must not depend on the action taken."""
        return self.variate(states, policy.mean, actions, policy)


class MlpPsi(Psi):
    def __init__(self, states: int, actions: int) -> None:
        super().__init__()
        self.network = critic(states + actions)

    def forward(self, states: Tensor, centres: Tensor) -> OfActions:
        # tanh flattens ψ where the task clips the action.
        return lambda a: self.scale * self.network(torch.cat([states, a.tanh()], -1))[..., 0]

    def variate(
        self, states: Tensor, centres: Tensor, actions: Tensor, policy: control.Gaussian
    ) -> ao.ControlVariate:
        return control.stein(self(states, centres), actions, policy)

    def later(self, states: Tensor, actions: Tensor, policy: control.Gaussian) -> ao.ControlVariate:
        half = torch.randn(FRESH_PAIRS, *actions.shape)
        psi = self(states, policy.mean)
        return control.stein(psi, actions, policy, noise=torch.cat([half, -half]))


class LinearPsi(MlpPsi):
    """Q-Prop: the tangent of a Q-network at the policy's mean."""

    def forward(self, states: Tensor, centres: Tensor) -> OfActions:
        return control.linearise(self.regressed(states, centres), centres)

    regressed, variate, later = MlpPsi.forward, Psi.variate, Psi.later


class QuadraticPsi(Psi):
    """A level and a slope from a network, and a diagonal curvature that all states share."""

    def __init__(self, states: int, actions: int) -> None:
        super().__init__()
        self.network = critic(states, 1 + actions)
        self.curvature = nn.Parameter(torch.zeros(actions))

    def forward(self, states: Tensor, centres: Tensor) -> OfActions:
        outputs = self.scale * self.network(states)
        curvature = self.scale * self.curvature.diag()
        return control.Quadratic(centres, outputs[..., 1:], curvature, outputs[..., 0])


class StatePsi(MlpPsi):
    """Blind to the action: what V would gain from ψ's network and fitting alone."""

    def forward(self, states: Tensor, centres: Tensor) -> OfActions:
        return lambda a: MlpPsi.forward(self, states, centres)(0 * a)


PSI = {"linear": LinearPsi, "quadratic": QuadraticPsi, "mlp": MlpPsi, "state": StatePsi}
