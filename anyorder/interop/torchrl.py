"""Episode ends from a TorchRL collector's batch. See docs/rollouts.md."""

from typing import Any

from tensordict import TensorDictBase

from anyorder.errors import InputError
from anyorder.protocol import Array


def flags(batch: TensorDictBase) -> dict[str, Any]:
    """The keyword arguments that tell anyorder where episodes end, for arrays shaped like `batch`.

    Time is the dimension named "time", or else the last, as in TorchRL's own estimators.
    """
    if not isinstance(batch, TensorDictBase) or batch.ndim == 0:
        raise InputError(f"batch must be a TensorDict with a time dimension, but is {batch!r}")
    time_axis = batch.names.index("time") if "time" in batch.names else batch.ndim - 1
    done = _flag(batch, "next", "done")
    if done is None:
        raise InputError('batch has no ("next", "done") entry, as a collector\'s batches do')
    terminated = _flag(batch, "next", "terminated")
    terminated = done if terminated is None else terminated
    truncated = done & ~terminated
    trajectory = _flag(batch, "collector", "traj_ids")
    if trajectory is not None:
        # Where workers' batches are joined end to end, only the trajectory's number changes.
        changes = trajectory != trajectory.roll(-1, time_axis)
        changes.select(time_axis, -1).fill_(False)
        truncated = truncated | (changes & ~terminated)
    mask = _flag(batch, "collector", "mask")
    return {"terminated": terminated, "truncated": truncated, "mask": mask, "time_axis": time_axis}


def _flag(batch: TensorDictBase, *key: str) -> Array | None:
    flag = batch.get(key, None)
    if flag is not None and flag.numel() != batch.numel():
        raise InputError(
            f"batch[{key}] has shape {list(flag.shape)}, but the batch has {list(batch.shape)}. "
            "There must be one for each step."
        )
    return None if flag is None else flag.reshape(batch.shape)
