import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

import anyorder as ao
from anyorder.interop.gymnasium import Collector
from tests.interop.rollout_tools import RATES, Counter, as_dict, critic, rlax_advantages

every_mode = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)


def policy(observations):
    return (observations[:, 1] * 3).astype(int)


def counters(mode, rows=3, **options):
    return SyncVectorEnv([Counter] * rows, autoreset_mode=mode, **options)


def advantages(rollout):
    values = critic(rollout.observations), critic(rollout.next_observations)
    return ao.gae(rollout.rewards, *values, **RATES, **rollout.flags)


@every_mode
@settings(max_examples=15)
@given(seed=st.integers(0, 999), counts=st.lists(st.integers(1, 9), min_size=1), copy=st.booleans())
def test_real_steps_are_what_each_environment_saw(mode, seed, counts, copy):
    envs = counters(mode, copy=copy)
    collector = Collector(envs, seed=seed)
    parts = [collector.steps(policy, count) for count in counts]
    *fields, mask = (np.concatenate(field, axis=1) for field in zip(*parts, strict=True))
    for row, env in enumerate(envs.envs):
        for found, expected in zip(fields, env.record(), strict=True):
            np.testing.assert_array_equal(found[row, mask[row]], expected)


@every_mode
def test_advantages_match_rlax(mode):
    envs = counters(mode)
    rollout = Collector(envs, seed=0).steps(policy, 30)
    assert rollout.terminated.any() and (rollout.truncated & ~rollout.terminated).any()
    found = advantages(rollout)
    for row, env in enumerate(envs.envs):
        before, _, rewards, after, *ends = env.record()
        expected = rlax_advantages(rewards, critic(before), critic(after), *ends)
        np.testing.assert_allclose(found[row, rollout.mask[row]], expected, atol=1e-5)


@every_mode
def test_episodes_are_whole_even_after_other_steps(mode):
    collector = Collector(counters(mode), seed=0)
    collector.steps(policy, 2)
    for _ in range(2):
        rollout = collector.episodes(policy, 5)
        ended = rollout.terminated | rollout.truncated
        assert ((ended & rollout.mask).sum(axis=1) == 5).all()
        assert ((rollout.observations[..., 0] == 0) & rollout.mask).sum() == 3 * 5
        assert all(row[real][-1] for row, real in zip(ended, rollout.mask, strict=True))


@every_mode
def test_dict_observations(mode):
    plain = Collector(counters(mode), seed=0).steps(policy, 12)
    envs = SyncVectorEnv([lambda: as_dict(Counter())] * 3, autoreset_mode=mode)
    nested = Collector(envs, seed=0).steps(lambda each: each["count"] % 3, 12)
    np.testing.assert_array_equal(nested.observations["count"], plain.observations[..., 0])
    np.testing.assert_array_equal(
        nested.next_observations["number"], plain.next_observations[..., 1:]
    )


def test_tuple_observations():
    envs = gymnasium.make_vec("Blackjack-v1", 2, vector_kwargs={"autoreset_mode": "SameStep"})
    rollout = Collector(envs, seed=0).steps(lambda _: np.ones(2, int), 8)
    hand, _, _ = rollout.next_observations
    np.testing.assert_array_equal(hand > 21, rollout.terminated)  # always hitting ends in a bust


def test_a_natively_vectorised_environment():
    envs = gymnasium.make_vec("CartPole-v1", 3, vectorization_mode="vector_entry_point")
    rollout = Collector(envs, seed=0).episodes(lambda _: np.zeros(3, int), 2)
    mean_return = ao.dice(rollout.rewards, rollout.rewards, discount=1.0, **rollout.flags)
    assert mean_return == pytest.approx(rollout.mask.sum() / 6)  # each real step pays one


def test_bad_input():
    with pytest.raises(ao.InputError, match="make_vec"):
        Collector(Counter())
    envs = counters("NextStep")
    with pytest.raises(ao.InputError, match="count must be a whole number"):
        Collector(envs).steps(policy, 0)
    del envs.metadata["autoreset_mode"]
    with pytest.raises(ao.InputError, match="autoreset_mode"):
        Collector(envs)
