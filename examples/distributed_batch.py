"""The batch that the distributed examples share, and their comparison with one process."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import anyorder as ao

ROWS, STEPS, FEATURES = 8, 12, 3
ESTIMATOR = ao.LoadedDiCE(discount=0.9, gae_lambda=0.8, dice_lambda=0.9, normalise=True)
WEIGHTS = np.array([0.3, -0.5, 0.2], np.float32)
VECTOR = np.array([1.0, 2.0, -1.0], np.float32)


class Batch(NamedTuple):
    """Arrays shaped [rows, steps], of coin flips whose logits are `features @ weights`."""

    features: Any
    actions: Any
    rewards: Any
    values: Any
    next_values: Any
    terminated: Any
    mask: Any

    def rows(self, start: int, stop: int) -> "Batch":
        return Batch(*(array[start:stop] for array in self))

    def inputs(self, log_probs: Any) -> dict[str, Any]:
        """The arguments of an objective compiled from `ao.graphs.mdp()`."""
        flags = {"terminated": self.terminated, "mask": self.mask}
        return {"a": log_probs, "r": self.rewards, "v": (self.values, self.next_values), **flags}


def make_batch() -> Batch:
    """Later rows hold more episodes and larger rewards, and the last two are all padding."""
    random, shape = np.random.default_rng(0), (ROWS, STEPS)
    row = np.arange(ROWS)[:, None]
    features = random.normal(size=(*shape, FEATURES))
    actions = random.logistic(size=shape) < features @ WEIGHTS
    numbers = features, actions, random.normal(row, 1.0, shape), *random.normal(size=(2, *shape))
    terminated = random.random(shape) < row / 10
    mask = np.arange(STEPS) < np.where(row < ROWS - 2, STEPS - row, 0)
    return Batch._make([*(array.astype(np.float32) for array in numbers), terminated, mask])


def compare(title: str, found: Sequence[Any], expected: Sequence[Any]) -> None:
    """Print a gradient and a Hessian-vector product, which must equal those of one process."""
    for name, ours, single in zip(("gradient", "Hessian-vector"), found, expected, strict=True):
        print(f"{title:<24}{name:<16}{np.asarray(ours)}   one process: {np.asarray(single)}")
        np.testing.assert_allclose(ours, single, rtol=1e-4, atol=1e-5)
