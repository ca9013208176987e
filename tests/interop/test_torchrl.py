import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl.collectors import Collector
from torchrl.collectors.utils import split_trajectories
from torchrl.envs import GymWrapper, SerialEnv
from torchrl.objectives.value import GAE

import anyorder as ao
from anyorder.interop.torchrl import flags
from tests.interop.rollout_tools import RATES, Counter, critic, rlax_advantages


@pytest.fixture(scope="module")
def batch():
    env = SerialEnv(3, lambda: GymWrapper(Counter()))
    env.set_seed(0)
    collector = Collector(env, frames_per_batch=69, total_frames=69)
    (batch,) = collector
    collector.shutdown()
    for step in (batch, batch["next"]):
        step["state_value"] = torch.from_numpy(critic(step["observation"].numpy()))[..., None]
    return batch


def arrays(batch):
    keys = ("next", "reward"), "state_value", ("next", "state_value")
    return [batch[key].squeeze(-1) for key in keys]


def advantages(batch):
    return ao.gae(*arrays(batch), **RATES, **flags(batch))


def test_advantages_match_torchrl_and_rlax(batch):
    ends = [batch["next", key].squeeze(-1) for key in ("terminated", "truncated")]
    assert ends[0].any() and (ends[1] & ~ends[0]).any()
    theirs = GAE(gamma=0.9, lmbda=0.8, value_network=None)(batch.clone())["advantage"]
    torch.testing.assert_close(advantages(batch), theirs.squeeze(-1))
    rows = zip(*(x.numpy() for x in (*arrays(batch), *ends)), strict=True)
    np.testing.assert_allclose(advantages(batch), [rlax_advantages(*r) for r in rows], atol=1e-5)


def test_time_is_found_by_its_name(batch):
    assert batch.names[-1] == "time"
    torch.testing.assert_close(advantages(batch.permute(1, 0)), advantages(batch).T)


def test_rows_joined_end_to_end_stay_apart(batch):
    assert not batch["next", "done"][:-1, -1].all()
    torch.testing.assert_close(advantages(batch.reshape(-1)), advantages(batch).reshape(-1))


def test_trajectories_that_are_split_and_padded(batch):
    padded = split_trajectories(batch, prefix="collector")
    real = padded["collector", "mask"]
    assert not real.all()
    torch.testing.assert_close(advantages(padded)[real], advantages(batch).reshape(-1))


def test_done_alone_means_terminated(batch):
    bare = batch.exclude(("next", "terminated"), ("next", "truncated"), "collector")
    theirs = GAE(gamma=0.9, lmbda=0.8, value_network=None)(bare.clone())["advantage"]
    torch.testing.assert_close(advantages(bare), theirs.squeeze(-1))


def test_bad_input(batch):
    with pytest.raises(ao.InputError, match="must be a TensorDict"):
        flags({"done": torch.zeros(3)})
    with pytest.raises(ao.InputError, match="has no"):
        flags(batch.exclude("next"))
    with pytest.raises(ao.InputError, match="one for each step"):
        flags(TensorDict({"next": {"done": torch.zeros(4, 2, 1, dtype=bool)}}, [4]))
