import argparse
from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import pytest
import stein_ppo
import stein_trpo
import stein_variance
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from stein import branches, derivatives, networks, rollouts, statistics, training
from stein.agent import Agent
from stein.settings import ACTION_DEPENDENT, Baseline, Settings

from anyorder import control

pytestmark = [
    pytest.mark.usefixtures("one_thread"),
    pytest.mark.filterwarnings("ignore:compiler attribute"),
]


class Follow(gymnasium.Env):
    """Pays −|a − s|² for a random s, in awkward spaces. Doing nothing gets −2/3 a step."""

    observation_space = gymnasium.spaces.Dict({"s": gymnasium.spaces.Box(-1, 1, (2, 1))})
    action_space = gymnasium.spaces.Box(8, 12, (2, 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, (2, 1))
        return {"s": self.state}, {}

    def step(self, action):
        assert ((action >= 8) & (action <= 12)).all()
        reward = -np.square((action - 10) / 2 - self.state).sum()
        return self.reset()[0], reward, False, False, {}


gymnasium.register("tests/Follow-v0", Follow, max_episode_steps=10)
SMALL = Settings("tests/Follow-v0", rows=16, horizon=20, discount=0.5, minibatch=80, epochs=4)


def agent_of(settings):
    envs = rollouts.vector(partial(rollouts.make, settings.task), settings.rows)
    training.reseed(settings.seed)
    return Agent(settings, envs), envs


@pytest.mark.parametrize(
    ("update", "changes"),
    [
        (stein_ppo.update, {}),
        (stein_ppo.update, {"baseline": Baseline("mlp", "minvar")}),
        (stein_ppo.update, {"baseline": Baseline("quadratic", "fitq", True), "clip": 0.2}),
        (stein_trpo.update, {"baseline": Baseline("linear", "fitq", True)}),
    ],
)
def test_it_learns(update, changes, tmp_path):
    settings = replace(SMALL, rate=3e-3, target_kl=0.05, **changes)
    returns = training.train(settings, 20 * 320, update, tmp_path)["returns"]
    assert returns[0] < -10
    assert returns[-3:].mean() > -5


@pytest.mark.parametrize("baseline", ACTION_DEPENDENT[1::2], ids=str)
def test_each_psi_lowers_the_variance_without_bias(baseline):
    agent, envs = agent_of(replace(SMALL, baseline=baseline, rows=96, critic_rate=4e-3, epochs=8))
    fitting, fresh = agent.collect(envs, 0), agent.collect(envs, 1000)
    agent.observe(fitting)
    agent.fit_value(fitting)
    agent.fit_psi(fitting)
    corrected = derivatives.of_rows(agent, fresh, 0.9)
    agent.psi, agent.settings = None, SMALL
    plain = derivatives.of_rows(agent, fresh, 0.9)
    assert (
        statistics.deviations(corrected).mean(1) < 0.9 * statistics.deviations(plain).mean(1)
    ).all()
    assert (statistics.p_value(corrected - plain) > 0.005).all()
    assert statistics.p_value(corrected - 0.5 * plain)[0] < 0.005  # the test can see a bias


def test_a_rows_gradient_is_the_policy_gradient():
    agent, envs = agent_of(SMALL)
    rows = agent.collect(envs, 0)
    states, advantages = agent.observations(rows.observations[3]), agent.advantages(rows, 0.95)[3]
    normal = torch.distributions.Normal(agent.policy.mean(states), agent.policy.log_std.exp())
    gain = (normal.log_prob(rows.actions[3]).sum(-1) * advantages).mean()
    expected = torch.cat(
        [x.flatten() for x in torch.autograd.grad(gain, [*agent.policy.parameters()])]
    )
    assert_allclose(derivatives.of_rows(agent, rows, 0.9)[0, 3], expected, atol=1e-5)


def test_psi_never_corrects_the_batch_that_it_was_fitted_on(tmp_path, monkeypatch):
    fitted, used = [], []
    monkeypatch.setattr(Agent, "fit_psi", lambda agent, steps: fitted.append(steps.actions))

    def update(agent, samples):
        used.append(len(fitted))
        assert not any(torch.equal(samples.actions, each) for each in fitted)

    training.train(replace(SMALL, baseline=Baseline("mlp"), epochs=1), 3 * 320, update, tmp_path)
    assert used == [1, 2]


def test_trpo_steps_to_near_its_bound_and_no_further():
    agent, envs = agent_of(SMALL)
    samples = agent.samples(agent.collect(envs, 0), 0.0, trajectory_wise=False)
    stein_trpo.update(agent, samples)
    kl = control.kl(samples.behaviour, agent.policy(samples.states)).mean()
    assert 0.5 * SMALL.target_kl < kl <= SMALL.target_kl


def test_a_resumed_run_ends_on_the_same_bits(tmp_path):
    settings = replace(SMALL, task="Hopper-v5", rows=2, baseline=Baseline("mlp", "minvar", True))
    training.train(settings, 80, stein_ppo.update, tmp_path / "parts")
    resumed = training.train(settings, 160, stein_ppo.update, tmp_path / "parts")
    whole = training.train(settings, 160, stein_ppo.update, tmp_path / "whole")
    assert_array_equal(resumed["returns"], whole["returns"])
    assert_array_equal(resumed["agent"], whole["agent"])


def test_a_resumed_study_ends_on_the_same_bits(tmp_path, monkeypatch):
    def study(folder):
        sizes = {"fit_rows": 4, "fit_epochs": 1, "fresh_rows": 8, "states": 2, "dice_lambda": 0.5}
        options = argparse.Namespace(out=tmp_path / folder, psi=["mlp"], fit=["fitq"], **sizes)
        return stein_variance.Study(replace(SMALL, epochs=1), 320, options).run()

    whole = study("whole")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Agent, "fit_psi", lambda *_: 1 / 0)
        study("parts")
    resumed = study("parts")
    for name in whole.keys() - {"plain"}:
        assert_array_equal(resumed[name], whole[name])


@pytest.mark.parametrize("task", ["Hopper-v5", "Pendulum-v1"])
def test_branches_share_a_state_then_an_action(task):
    agent, envs = agent_of(replace(SMALL, task=task, rows=2, horizon=60))
    past, future = branches.branch(agent, agent.collect(envs, 7), 7, count=6, dice_lambda=0.5)
    carried_on = ~(past.terminated | past.truncated)[:, -1]
    assert carried_on.any()
    assert_array_equal(past.next_observations[carried_on, -1], future.observations[carried_on, 0])
    reached = future.next_observations.unflatten(0, (6, 4, 4))
    assert (reached[:, :, 0, 0] == reached[:, :, 1, 0]).all()
    assert (reached[:, 0, 0, 0] != reached[:, 1, 0, 0]).any(-1).all()
    assert (reached[:, :, 0, 1] != reached[:, :, 1, 1]).any()


def test_a_branch_moves_as_its_source_did():
    agent, envs = agent_of(replace(SMALL, task="Hopper-v5", rows=1, horizon=60))
    row, source = agent.collect(envs, 7), rollouts.make("Hopper-v5")
    actions, copy = row.actions[0].numpy(), branches.Restarted(rollouts.make("Hopper-v5"))
    copy.start = branches.Start(7, actions[:50], branches.replay(source, 7, actions[:50]), source)
    copy.reset()
    assert_allclose(copy.step(actions[50])[0], row.next_observations[0, 50], rtol=1e-6)


def test_the_split_recovers_known_parts():
    torch.manual_seed(0)
    shapes = [(4000, 1, 1, 2), (4000, 4, 1, 2), (4000, 4, 3, 2)]
    nested = 5 + sum(std * torch.randn(shape) for std, shape in zip((1, 2, 3), shapes, strict=True))
    assert_allclose(statistics.split(nested).mean(-1), [2, 8, 18], rtol=0.1)
    assert_allclose(
        statistics.variance_by_size(torch.randn(64, 3000)), 3000 / 2 ** np.arange(5), rtol=0.05
    )
    assert statistics.gap(torch.randn(64, 3000)) == pytest.approx(1, abs=0.05)


@given(st.lists(st.integers(1, 6), min_size=2, max_size=4))
def test_moments_are_those_of_everything_seen(lengths):
    generator = torch.Generator().manual_seed(0)
    batches = [k + torch.randn(2, n, 3, generator=generator) for k, n in enumerate(lengths)]
    moments, seen = networks.Moments(3), torch.cat(batches, 1).flatten(0, 1)
    for batch in batches:
        moments.update(batch)
    assert_allclose(moments.mean, seen.mean(0), atol=1e-5)
    assert_allclose(moments.std, seen.std(0, correction=0), atol=1e-5)


@pytest.mark.parametrize("task", ["Ant-v5", "Humanoid-v5", "HumanoidStandup-v5"])
def test_the_large_robots_run(task, tmp_path):
    settings = replace(SMALL, task=task, rows=2, baseline=Baseline("mlp", "minvar", True))
    returns = training.train(settings, 120, stein_ppo.update, tmp_path)["returns"]
    assert returns.shape == (3,)
    assert np.isfinite(returns).all()


@pytest.mark.parametrize(("task", "message"), [("CartPole-v1", "continuous"), ("Nope-v0", "Nope")])
def test_a_wrong_task_is_named(task, message):
    with pytest.raises(SystemExit, match=f"--task.*{message}"):
        rollouts.make(task)


@pytest.mark.parametrize("name", ["stein_ppo", "stein_trpo"])
def test_the_quick_comparisons(name, quick):
    curves = quick(name, "--seed", "3")["baselines"]
    first = {each["returns"][0][0] for each in curves.values()}
    assert len(first) == 1  # every baseline starts from the same policy and batch
    assert len({each["returns"][0][-1] for each in curves.values()}) > 1


def test_a_clip_of_zero_still_clips(tmp_path, monkeypatch):
    clips = []
    clipped_ppo = control.clipped_ppo

    def recording(*, clip, **inputs):
        clips.append(clip)
        return clipped_ppo(clip=clip, **inputs)

    monkeypatch.setattr(control, "clipped_ppo", recording)
    training.train(replace(SMALL, clip=0.0, epochs=1), 2 * 320, stein_ppo.update, tmp_path)
    assert clips == [0.0] * 4
    assert [path.name.startswith("stein_ppo_clipped") for path in tmp_path.iterdir()] == [True]


def test_the_quick_study(quick):
    baselines = quick("stein_variance")["late"]["baselines"]
    assert list(baselines) == ["value", "state", *map(str, ACTION_DEPENDENT)]
    assert baselines["value"]["ratio"] == [1, 1]
    assert_allclose(np.sum(baselines["value"]["split"], axis=1), 1, atol=0.002)
