"""The time with each feature, over the time without it: `python -m benchmarks.features`."""

import argparse
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import anyorder as ao
from benchmarks.speed import FRAMEWORKS, converted, load, shape_of
from benchmarks.task import DISCOUNT, GAE_LAMBDA, ORDERS, Batch, make_batch, ours
from benchmarks.timing import interleaved

DICE_LAMBDA, AGENTS = 0.9, 16
Objective = Callable[[Any, Batch], Any]


def variants(framework: str, host: Batch) -> dict[str, tuple[Objective, Batch]]:
    """Each timed objective, with the batch that it reads."""
    contenders = load(framework)
    backend: Any = importlib.import_module(f"anyorder.backends.{framework}")
    batch = converted(contenders, host)
    by_time = converted(contenders, Batch(*(np.ascontiguousarray(x.T) for x in host)))
    estimator = ao.LoadedDiCE(discount=DISCOUNT, gae_lambda=GAE_LAMBDA, dice_lambda=DICE_LAMBDA)
    mdp, game = (
        ao.compile(g, estimator, backend) for g in (ao.graphs.mdp(), ao.graphs.game(AGENTS))
    )
    plain = partial(ours, dice_lambda=DICE_LAMBDA)

    def compiled(log_probs: Any, batch: Batch) -> Any:
        critic = batch.values, batch.next_values
        return mdp(
            a=log_probs, r=batch.rewards, v=critic, terminated=batch.terminated, reduce="sum"
        )

    def controlled(log_probs: Any, batch: Batch) -> Any:
        # Two arrays that are at hand stand in for ψ, whose own cost is not ours.
        return plain(log_probs, batch, control_variate=ao.ControlVariate(batch.values, log_probs))

    def agents(log_probs: Any, batch: Batch) -> Any:
        nodes: dict[str, Any] = {}
        for i in range(1, AGENTS + 1):  # scaled, so that a compiler cannot merge the agents
            critic = batch.values, batch.next_values
            nodes |= {f"a{i}": log_probs * i, f"r{i}": batch.rewards * i, f"v{i}": critic}
        return sum(game(**nodes, terminated=batch.terminated, reduce="sum").values())

    return {
        "functions": (plain, batch),
        "compiled": (compiled, batch),
        "mean": (partial(plain, reduce="mean"), batch),
        "mask": (lambda log_probs, batch: plain(log_probs, batch, mask=batch.mask), batch),
        "time-major": (partial(plain, time_axis=0), by_time),
        "control": (controlled, batch),
        f"{AGENTS} agents": (agents, batch),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("numpy", *FRAMEWORKS), required=True)
    parser.add_argument("--shape", nargs="+", type=shape_of, default=[(20, 100), (300, 700)])
    parser.add_argument("--order", nargs="+", type=int, default=ORDERS)
    args = parser.parse_args()
    prepare = load(args.backend).prepare
    for rows, steps in args.shape:
        timed = variants(args.backend, make_batch(rows, steps, ends=True))
        for order in args.order:
            seconds = interleaved({name: prepare(*timed[name], order) for name in timed}, rounds=7)
            base = seconds.pop("functions")
            ratios = "  ".join(f"{name} {taken / base:.2f}" for name, taken in seconds.items())
            print(f"{rows}×{steps} order {order}: {base * 1e3:.3f} ms  {ratios}", flush=True)


if __name__ == "__main__":
    main()
