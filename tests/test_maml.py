import itertools
import json
import socket
import time
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import maml
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from meta import rollouts, tasks
from meta.policy import Policy
from meta.settings import Settings, choose, parse

ROOT = Path(__file__).parents[1]
SMALL = ["--task", "Navigation", "--tasks", "3", "--episodes", "5", "--horizon", "8"]


pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture
def start(example):
    return partial(example, "maml", "--threads", "1")


def trained_here(arguments, out):
    return maml.train(*choose("Navigation", parse("", arguments)), out)


def saved(out):
    [path] = out.glob("checkpoints/*.npz")
    with np.load(path) as file:
        return {name.removeprefix("state."): array for name, array in file.items()}


class Tabular:
    """Two tasks on one MDP. A batch holds every episode once, weighted by its probability."""

    STATES, ACTIONS, HORIZON = 2, 2, 3

    def __init__(self, seed):
        generator = np.random.default_rng(seed)
        shape = (self.STATES, self.ACTIONS)
        self.transitions = torch.tensor(generator.dirichlet(np.ones(self.STATES), shape))
        self.rewards = torch.tensor(generator.normal(0, 3, (2, *shape)))
        self.start = torch.tensor(generator.normal(size=np.prod(shape)), requires_grad=True)
        pairs = list(itertools.product(*map(range, shape)))
        paths = torch.tensor(list(itertools.product(pairs, repeat=self.HORIZON)))
        self.states, self.actions = paths.unbind(-1)
        self.policy = SimpleNamespace(log_probs=self.log_probs)

    def log_probs(self, parameters, states, actions):
        return parameters.view(-1, self.STATES, self.ACTIONS).log_softmax(-1)[:, states, actions]

    def values(self, parameters):
        """Each task's V[task, time, state] and Q[task, time, state, action], from the end back."""
        policy = parameters.view(-1, self.STATES, self.ACTIONS).softmax(-1)
        v, q = [torch.zeros(2, self.STATES).double()], []
        for _ in range(self.HORIZON):
            q.insert(0, self.rewards + torch.einsum("san,kn->ksa", self.transitions, v[0]))
            v.insert(0, (policy * q[0]).sum(-1))
        return torch.stack(v, 1), torch.stack(q, 1)

    @torch.no_grad()
    def sample(self, parameters, gae_lambda):
        s, a, t = self.states, self.actions, torch.arange(self.HORIZON)
        moves = self.transitions[s[:, :-1], a[:, :-1], s[:, 1:]].prod(-1) / self.STATES
        weight = (len(s) * moves * self.log_probs(parameters, s, a).sum(-1).exp())[..., None]
        v, q = self.values(parameters)
        advantages = q[:, t, s, a] - v[:, t, s]
        return rollouts.Episodes(s, a, weight * self.rewards[:, s, a], weight * advantages)

    def exact(self, rate):
        """The gradient of Σ_tasks J(θ + rate·∇J(θ)), J being the mean reward, and the returns."""
        start = self.start.expand(2, -1)
        before = self.values(start)[0][:, 0].mean(-1)
        [gradient] = torch.autograd.grad(before.sum() / self.HORIZON, start, create_graph=True)
        after = self.values(start + rate * gradient)[0][:, 0].mean(-1)
        [gradient] = torch.autograd.grad(after.sum() / self.HORIZON, start)
        return gradient, torch.stack([before, after], 1).detach()

    def estimated(self, rate, dice_lambda):
        sizes = {"episodes": len(self.states), "horizon": self.HORIZON}
        chosen = Settings("Tabular", inner_rate=rate, dice_lambda=dice_lambda, **sizes)
        return maml.meta_gradient(self.start.expand(2, -1), self, chosen)


@settings(max_examples=20)
@given(st.integers(0, 1000), st.floats(0.1, 3))
def test_the_meta_gradient_is_exact_in_expectation(seed, rate):
    problem = Tabular(seed)
    torch.testing.assert_close(problem.estimated(rate, 1.0), problem.exact(rate), atol=1e-9, rtol=0)


def test_a_lower_lambda_biases_the_meta_gradient_but_not_the_inner_step():
    problem = Tabular(0)
    (gradient, returns), (exact, exact_returns) = problem.estimated(2.0, 0.0), problem.exact(2.0)
    torch.testing.assert_close(returns, exact_returns)
    assert (gradient - exact).norm() > 1e-3 * exact.norm()


def test_the_policy_is_the_gaussian_that_it_samples():
    policy, generator = Policy(3, 8, 2), np.random.default_rng(0)
    parameters = torch.tensor(generator.normal(0, 0.5, (2, sum(policy.sizes))))
    observations, noise = (torch.tensor(generator.normal(size=(2, 5, n))) for n in (3, 2))
    mean, actions = (policy.act(parameters, observations, x) for x in (0 * noise, noise))
    gaussian = torch.distributions.Normal(mean, parameters[:, None, -2:].exp())
    torch.testing.assert_close(actions, mean + gaussian.scale * noise)
    expected = gaussian.log_prob(actions).sum(-1)
    torch.testing.assert_close(policy.log_probs(parameters, observations, actions), expected)


@pytest.mark.parametrize("gae_lambda", [0.0, 0.7, 1.0])
def test_advantages_vanish_where_the_features_explain_the_returns(gae_lambda):
    observations = torch.tensor(np.random.default_rng(0).normal(size=(2, 30, 6, 2)))
    scale = torch.tensor([1.0, -2.0])[:, None, None]
    returns = scale * (observations[..., 0] + observations[..., 1] ** 2 + torch.arange(6))
    rewards = returns.clone()
    rewards[..., :-1] -= 0.9 * returns[..., 1:]
    assert rollouts.advantages(observations, rewards, 0.9, gae_lambda).abs().max() < 1e-2


@pytest.mark.parametrize(
    ("task", "euler", "speed_reward"),
    [
        ("CheetahDir", True, lambda speed, goal: speed if goal > 0.5 else -speed),
        ("CheetahVel", False, lambda speed, goal: -abs(speed - 2 * goal)),
        ("AntVel", False, lambda speed, goal: -abs(speed - 3 * goal)),
        ("AntVel", True, lambda speed, goal: -abs(speed - 3 * goal)),
    ],
)
def test_batched_robots_agree_with_gymnasium(task, euler, speed_reward, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warnings to the working directory
    if task == "AntVel":
        options = {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0}
        reference = gymnasium.make("Ant-v5", ctrl_cost_weight=0.005, **options).unwrapped
        reference.model.opt.integrator = int(not euler)  # 0 is Euler, 1 is RK4
    else:
        reference = gymnasium.make("HalfCheetah-v5", ctrl_cost_weight=0.05).unwrapped
    goals, generator = np.array([[0.2, 0.0], [0.9, 0.0]]), np.random.default_rng(0)
    ours = tasks.FAMILIES[task](Settings(task, episodes=2, euler=euler), goals, 2)
    first = ours.reset([np.random.default_rng(seed) for seed in (0, 1)])
    positions, speeds = ours.batch.qpos.copy(), ours.batch.qvel.copy()
    actions = generator.normal(size=(30, 2, 2, ours.action_size))
    steps = [ours.step(action) for action in actions]
    assert first.shape == (2, 2, ours.observation_size)
    for row, where in enumerate(np.ndindex(2, 2)):
        reference.reset(seed=0)
        reference.set_state(positions[row], speeds[row])
        for action, (observations, rewards) in zip(actions, steps, strict=True):
            observation, reward, _, _, info = reference.step(action[where].clip(-1, 1))
            reward += speed_reward(info["x_velocity"], goals[where[0], 0]) - info["reward_forward"]
            np.testing.assert_allclose(observations[where], observation, atol=1e-9)
            np.testing.assert_allclose(rewards[where], reward, atol=1e-9)


def test_navigation_clips_its_moves_and_pays_minus_the_distance():
    world = tasks.Navigation(Settings("Navigation", episodes=1), np.array([[0.9, 0.85]]), 1)
    world.reset([])
    position, reward = world.step(np.array([[[5.0, -0.05]]]))
    np.testing.assert_allclose(position, [[[0.1, -0.05]]])
    np.testing.assert_allclose(reward, [[-0.5]])  # the goal is (0.4, 0.35)


def test_maml_learns_to_navigate(tmp_path):
    chosen = Settings("Navigation", gae_lambda=1.0, tasks=10, episodes=10, horizon=20, hidden=32)
    chosen = replace(chosen, inner_rate=0.3, outer_rate=0.01)
    parameters = maml.train(chosen, 100, tmp_path)["parameters"]
    before, after = maml.evaluate(chosen, parameters, chosen.inner_rate)
    _, untrained = maml.evaluate(chosen, maml.untrained(chosen), chosen.inner_rate)
    assert after > 0.75 * max(before, untrained)  # returns are minus distances


def test_the_quick_run_writes_plots_and_data(start, tmp_path):
    assert start("--quick", "--seed", "1", "--out", "here").wait() == 0
    for task in ("Navigation", "CheetahDir"):
        assert (tmp_path / f"here/maml_{task}.png").read_bytes().startswith(b"\x89PNG")
        data = json.loads((tmp_path / f"here/maml_{task}.json").read_bytes())
        assert data["seeds"] == [1]
        assert np.isfinite(data["training"]["after"]).all()


def test_the_sweep_takes_lambda_at_the_best_tau(tmp_path):
    arguments = ["--sweep", "--grid", "0", "1", "--seeds", "2", "--iterations", "3"]
    maml.main(parse("", [*SMALL, *arguments, "--out", str(tmp_path)]))
    runs = json.loads((tmp_path / "maml_Navigation_sweep.json").read_bytes())["runs"]
    last = {(run["gae_lambda"], run["dice_lambda"]): np.array(run["after"])[:, -1] for run in runs}
    best = max([0, 1], key=lambda tau: last[tau, 0].mean())
    assert list(last) == [(0, 0), (1, 0), (best, 1)]
    assert len(list(tmp_path.glob("checkpoints/*.npz"))) == 6


def test_a_killed_run_resumes_to_the_same_bits(start, tmp_path):
    child, out = start(*SMALL, "--iterations", "100000", "--out", "killed"), tmp_path / "killed"
    while not any(out.glob("checkpoints/*.npz")):
        assert child.poll() is None
        time.sleep(0.02)
    child.kill()
    child.wait()
    arguments = [*SMALL, "--iterations", str(len(saved(out)["returns"]) + 5)]
    assert start(*arguments, "--out", "killed").wait() == 0
    unbroken = trained_here(arguments, tmp_path / "unbroken")
    for name in ("parameters", "mean", "square", "returns"):
        np.testing.assert_array_equal(saved(out)[name], unbroken[name])
    with pytest.raises(SystemExit, match=r"inner_rate was 0\.1 and is now 0\.2"):
        trained_here([*arguments, "--inner-rate", "0.2"], out)


def test_two_processes_compute_what_one_does(start, tmp_path):
    # The store and the variables are those that torchrun provides, but on the loopback alone.
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore(
        "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach()
    )
    variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "WORLD_SIZE": "2"}
    variables |= {"TORCHELASTIC_USE_AGENT_STORE": "True", "GLOO_SOCKET_IFNAME": "lo"}
    arguments = [*SMALL, "--iterations", "3"]
    children = [start(*arguments, "--out", rank, RANK=rank, **variables) for rank in "01"]
    assert [child.wait(timeout=600) for child in children] == [0, 0]
    assert not (tmp_path / "1").exists()
    together, alone = saved(tmp_path / "0"), trained_here(arguments, tmp_path / "alone")
    np.testing.assert_allclose(together["returns"], alone["returns"], rtol=1e-4)
    assert np.linalg.norm(together["mean"] - alone["mean"]) < 1e-3 * np.linalg.norm(alone["mean"])


def test_one_flag_gives_the_papers_settings():
    chosen, _ = choose("AntVel", parse("", ["--paper", "--sweep"]))
    published = {"tasks": 40, "episodes": 20, "discount": 0.97, "hidden": 100, "inner_rate": 0.1}
    published |= {"outer_rate": 0.0005, "reward_noise": 0.01, "conditioned": False, "euler": False}
    assert published.items() <= asdict(chosen).items()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--gae-lambda", "1.5"],
        ["--grid", "nan"],
        ["--inner-rate", "0"],
        ["--tasks", "0"],
        ["--paper", "--quick"],
        ["--dice-lambda", "0.5", "--sweep"],
    ],
)
def test_bad_options_are_named(arguments, capsys):
    with pytest.raises(SystemExit):
        parse("", arguments)
    assert arguments[0] in capsys.readouterr().err.splitlines()[-1]
