"""A policy with its critics: how they act, estimate advantages and are fitted."""

import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import SyncVectorEnv
from torch import Tensor, nn

import anyorder as ao
from anyorder import control
from stein import networks, rollouts
from stein.rollouts import Steps
from stein.settings import Settings

LOSSES = {"fitq": control.fit_q_loss, "minvar": control.min_var_loss}


class Samples(NamedTuple):
    """What a policy update needs. `means` and `stds` are those of the policy that acted."""

    states: Tensor
    actions: Tensor
    means: Tensor
    stds: Tensor
    log_probs: Tensor
    advantages: Tensor

    @property
    def behaviour(self) -> control.Gaussian:
        return control.Gaussian(self.means, self.stds)


class Agent(nn.Module):
    def __init__(self, settings: Settings, envs: SyncVectorEnv) -> None:
        super().__init__()
        self.settings = settings
        self.sizes = envs.single_observation_space.shape + envs.single_action_space.shape
        self.observations, self.returns = networks.Moments(self.sizes[0]), networks.Moments()
        self.policy, self.value = networks.Policy(*self.sizes), networks.critic(self.sizes[0])
        self.penalty = nn.Buffer(torch.ones(()))
        shape = settings.baseline.psi
        self.psi = None if shape == "value" else networks.PSI[shape](*self.sizes)
        rates = {"policy": settings.rate, "value": settings.critic_rate}
        rates |= {"psi": settings.critic_rate} if self.psi else {}
        self.optimisers = {
            name: torch.optim.Adam(getattr(self, name).parameters(), rate, fused=True)
            for name, rate in rates.items()
        }

    def act(self, observations: Tensor, noise: Tensor) -> Tensor:
        policy = self.policy(self.observations(observations))
        return torch.addcmul(policy.mean, policy.std, noise)

    def collect(self, envs: SyncVectorEnv, seed: int) -> Steps:
        noise = torch.randn(envs.num_envs, self.settings.horizon, self.sizes[1])
        return rollouts.collect(envs, self.act, noise, seed)

    @torch.no_grad()
    def advantages(
        self, steps: Steps, gae_lambda: float, variate: ao.ControlVariate | None = None
    ) -> Tensor:
        """GAE, in units of the returns' deviation."""
        return ao.gae(
            steps.rewards / self.returns.std,
            self.values(steps.observations),
            self.values(steps.next_observations),
            discount=self.settings.discount,
            gae_lambda=gae_lambda,
            control_variate=variate,
            **steps.ends,
        )

    def values(self, observations: Tensor) -> Tensor:
        return self.value(self.observations(observations))[..., 0]

    @torch.no_grad()
    def samples(self, steps: Steps, gae_lambda: float, trajectory_wise: bool) -> Samples:
        states = self.observations(steps.observations)
        policy = self.policy(states)
        later = self.psi.later(states, steps.actions, policy) if trajectory_wise else None
        return Samples(
            states,
            steps.actions,
            policy.mean,
            policy.std.expand_as(policy.mean),
            policy.log_prob(steps.actions),
            self.advantages(steps, gae_lambda, later),
        )

    def estimator_inputs(self, samples: Samples, policy: control.Gaussian) -> dict[str, Any]:
        """The arguments of an off-policy objective for `policy`."""
        variate = self.psi and self.psi.variate(
            samples.states, samples.means, samples.actions, policy
        )
        return {
            "log_probs": policy.log_prob(samples.actions),
            "advantages": samples.advantages,
            "behaviour_log_probs": samples.log_probs,
            "control_variate": variate,
        }

    def observe(self, steps: Steps) -> None:
        self.observations.update(steps.observations)
        discount = self.settings.discount
        self.returns.update(ao.discounted_returns(steps.rewards, discount=discount, **steps.ends))

    def fit_value(self, steps: Steps) -> None:
        with torch.no_grad():
            targets = self.values(steps.observations)
            targets += self.advantages(steps, self.settings.gae_lambda)
        for states, target in self.minibatches([self.observations(steps.observations), targets]):
            self.descend("value", (self.value(states)[..., 0] - target).square().mean())

    def fit_psi(self, steps: Steps) -> None:
        """Call this after `steps` have been used: ψ must never correct what it was fitted on."""
        samples = self.samples(steps, self.settings.psi_lambda, trajectory_wise=False)
        self.psi.scale = scale = samples.advantages.std(correction=0).clip(min=1e-8)
        fit = self.settings.baseline.fit
        fitted = self.psi.regressed if fit == "fitq" else self.psi
        for parts in self.minibatches(samples):
            few = Samples(*parts)
            psi = fitted(few.states, few.means)
            loss = LOSSES[fit](psi, few.actions, few.behaviour, few.advantages)
            self.descend("psi", loss / scale.square())

    def minibatches(self, arrays: Sequence[Tensor]) -> Iterator[list[Tensor]]:
        """Shuffled passes over [rows, time, ...]. The policy, V and ψ all get as many."""
        flat = [each.flatten(0, 1) for each in arrays]
        count = max(1, len(flat[0]) // self.settings.minibatch)
        for _ in range(self.settings.epochs):
            for chosen in torch.randperm(len(flat[0])).tensor_split(count):
                yield [each[chosen] for each in flat]

    def descend(self, name: str, loss: Tensor) -> None:
        optimiser = self.optimisers[name]
        optimiser.zero_grad()
        loss.backward(inputs=optimiser.param_groups[0]["params"])
        optimiser.step()

    def dump(self) -> np.ndarray:
        """The weights and the optimisers' state, as bytes."""
        torch.save([each.state_dict() for each in self._stateful()], file := io.BytesIO())
        return np.frombuffer(file.getvalue(), np.uint8)

    def load(self, dumped: np.ndarray) -> None:
        states = torch.load(io.BytesIO(dumped.tobytes()), weights_only=True)
        for each, state in zip(self._stateful(), states, strict=True):
            each.load_state_dict(state)

    def _stateful(self) -> list[Any]:
        return [self, *self.optimisers.values()]
