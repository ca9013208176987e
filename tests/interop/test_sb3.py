import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

import anyorder as ao
from anyorder.interop import sb3
from tests.interop.rollout_tools import RATES, Counter, as_dict, rlax_advantages


def make(algorithm=PPO, env=Counter, policy="MlpPolicy", rows=3, **options):
    options = {"n_steps": 20, "gamma": 0.9, "gae_lambda": 0.8, **options}
    if algorithm is PPO:
        options |= {"batch_size": rows * options["n_steps"], "n_epochs": 1}
    model = algorithm(policy, DummyVecEnv([env] * rows), seed=0, **options)
    model.set_logger(Logger(None, []))
    return model


def advantages(rollout, **rates):
    arrays = rollout.rewards, rollout.values, rollout.next_values
    return ao.gae(*arrays, **(RATES | rates), **rollout.flags)


@pytest.mark.parametrize("algorithm", [PPO, A2C])
@pytest.mark.parametrize("discount", [0.0, 0.9, 1.0])
def test_advantages_match_the_buffers(algorithm, discount):
    model = make(algorithm, gamma=discount, rows=8)
    rollout, expected = sb3.collect(model), model.rollout_buffer.advantages.T
    np.testing.assert_allclose(advantages(rollout, discount=discount), expected, atol=1e-5)
    np.testing.assert_array_equal(rollout.advantages, expected)


def test_advantages_and_derivatives_match_those_of_the_environments_own_record():
    model = make(rows=8)
    rollout = sb3.collect(model)
    records = [env.record() for env in model.env.envs]
    before, _, rewards, after, *ends = map(np.array, zip(*records, strict=True))
    terminated, truncated = ends
    assert (truncated & ~terminated).any() and terminated[:, -1].any()
    with torch.no_grad():
        values = [
            model.policy.predict_values(torch.tensor(x.reshape(-1, 2))) for x in (before, after)
        ]
    values = [x.numpy().reshape(rewards.shape) for x in values]

    expected = np.array(
        [rlax_advantages(*row) for row in zip(rewards, *values, *ends, strict=True)]
    )
    np.testing.assert_allclose(advantages(rollout), expected, atol=1e-5)

    def product(advantages, **flags):
        bias = model.policy.action_net.bias
        objective = ao.loaded_dice(
            rollout.log_probs(model.policy), advantages, discount=0.9, **flags
        )
        (gradient,) = torch.autograd.grad(objective, bias, create_graph=True)
        return torch.autograd.grad(gradient[0], bias)[0]

    torch.testing.assert_close(
        product(advantages(rollout), **rollout.flags),
        product(expected, terminated=terminated, truncated=truncated),
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rows": 1},
        {"n_steps": 3},  # as many steps as rows, so that a missed transpose keeps its shape
        {"env": lambda: as_dict(Counter()), "policy": "MultiInputPolicy"},
        {"env": lambda: Counter(spaces.Box(-1, 1, (2,)))},
        {"env": lambda: Counter(spaces.Box(-1, 1, (1,)))},
        {"env": lambda: Counter(spaces.MultiDiscrete([2, 3]))},
        {"env": lambda: Counter(spaces.MultiBinary(2))},
    ],
    ids=["discrete", "one row", "square", "dict", "box", "scalar box", "multi", "binary"],
)
def test_a_buffer_reads_the_same_once_training_has_reordered_it(options):
    model = make(**options)
    before = sb3.collect(model)
    log_probs = before.log_probs(model.policy).detach()
    np.testing.assert_allclose(log_probs, before.behaviour_log_probs, atol=1e-5)
    model.train()
    assert model.rollout_buffer.generator_ready
    np.testing.assert_equal(sb3.from_buffer(model.rollout_buffer), before)
    assert not torch.equal(before.log_probs(model.policy), log_probs)
    assert model.policy.training


def test_parameters_by_name_give_the_same_hessian():
    model = make()
    rollout, bias = sb3.collect(model), model.policy.action_net.bias

    def objective(parameters=None):
        log_probs = rollout.log_probs(model.policy, parameters)
        return ao.loaded_dice(log_probs, rollout.advantages, discount=0.9, **rollout.flags)

    (gradient,) = torch.autograd.grad(objective(), bias, create_graph=True)
    rows = [torch.autograd.grad(each, bias, retain_graph=True)[0] for each in gradient]
    hessian = torch.func.hessian(lambda bias: objective({"action_net.bias": bias}))(bias.detach())
    torch.testing.assert_close(hessian, torch.stack(rows))
    with pytest.raises(ao.InputError, match="the policy has only"):
        objective({"bias": bias})
    with pytest.raises(ao.InputError, match="but is a PPO"):
        rollout.log_probs(model)


def test_collect_starts_afresh_and_does_not_train():
    model = make().learn(60)
    parameters = [each.clone() for each in model.policy.parameters()]
    rollout = sb3.collect(model)
    assert (rollout.observations[:, 0, 0] == 0).all()
    assert all(map(torch.equal, parameters, model.policy.parameters()))


def test_bad_input():
    with pytest.raises(ao.InputError, match="holds 0 of 20 steps"):
        sb3.from_buffer(make().rollout_buffer)
    off_policy = DQN("MlpPolicy", Counter(), buffer_size=10)
    with pytest.raises(ao.InputError, match="must be on-policy"):
        sb3.collect(off_policy)
    with pytest.raises(ao.InputError, match="must be a RolloutBuffer"):
        sb3.from_buffer(off_policy.replay_buffer)
    model = make()
    model.env = None
    with pytest.raises(ao.InputError, match="set_env"):
        sb3.collect(model)
