"""Time anyorder beside the best hand-written code: `python -m benchmarks.speed`."""

import argparse
import importlib
import statistics
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from types import ModuleType

import numpy as np

from benchmarks.task import ORDERS, SHAPES, Batch, make_batch, ours
from benchmarks.timing import Job, finalists, interleaved

FRAMEWORKS = ("torch", "jax", "tensorflow")
SETTINGS = {"ends": (True, 0.9), "cumsum": (False, 1.0)}
LONGEST_WITHOUT_XLA = 5_000
"""At 10,000 steps `tf.scan` is 400 times slower without XLA, and at 100,000 it takes minutes."""


def load(framework: str) -> ModuleType:
    """The framework's module in benchmarks.contenders."""
    return importlib.import_module(f"benchmarks.contenders.{framework}")


def shape_of(text: str) -> tuple[int, int]:
    """Rows and steps, from such as 20x100."""
    rows, steps = text.split("x")
    return int(rows), int(steps)


def converted(contenders: ModuleType, batch: Batch) -> Batch:
    """`batch` as the framework's arrays."""
    return Batch(*(None if x is None else contenders.convert(x) for x in batch))


def peer_jobs(framework: str, batch: Batch, dice_lambda: float, order: int) -> dict[str, Job]:
    """Every peer, ready to run."""
    contenders, jobs = load(framework), {}
    for name, peer in contenders.peers(batch, dice_lambda).items():
        jobs[name] = contenders.prepare(peer, batch, order)
        if framework == "tensorflow" and batch.rewards.shape[1] <= LONGEST_WITHOUT_XLA:
            jobs[f"{name}, no XLA"] = contenders.prepare(peer, batch, order, xla=False)
    return jobs


def require_agreement(job: Job, peers: dict[str, Job]) -> None:
    """Stop unless every peer computes what `job` does, up to float32 rounding."""
    found = np.asarray(job())
    for name, peer in peers.items():
        expected = np.asarray(peer())
        error = np.abs(found - expected).max() / np.abs(expected).max()
        if not error < 1e-4:
            raise SystemExit(f"{name} disagrees with anyorder: relative error {error:.1e}")


def compare(
    framework: str, setting: str, shapes: Sequence[tuple[int, int]], orders: Sequence[int]
) -> None:
    """Print the best peer's time divided by ours, for each shape and order."""
    contenders, (ends, dice_lambda), ratios = load(framework), SETTINGS[setting], []
    print(f"{framework}, {'with' if ends else 'no'} episode ends, dice_lambda={dice_lambda}")
    for rows, steps in shapes:
        batch = converted(contenders, make_batch(rows, steps, ends))
        for order in orders:
            job = contenders.prepare(partial(ours, dice_lambda=dice_lambda), batch, order)
            peers = peer_jobs(framework, batch, dice_lambda, order)
            cell = f"  {rows:>5}×{steps:<7} order {order}"
            try:
                require_agreement(job, peers)
            except getattr(contenders, "OUT_OF_MEMORY", ()):
                own = interleaved({"ours": job})["ours"]
                print(f"{cell}      -   ours {own * 1e3:8.3f} ms  peer out of memory")
                continue
            seconds = interleaved({"ours": job, **finalists(peers)})
            own, best = seconds.pop("ours"), min(seconds, key=seconds.__getitem__)
            ratios.append(seconds[best] / own)
            print(
                f"{cell}  {ratios[-1]:6.2f}×  ours {own * 1e3:8.3f} ms"
                f"  peer {seconds[best] * 1e3:9.3f} ms  ({best})",
                flush=True,
            )
    print(f"  geometric mean {statistics.geometric_mean(ratios):.2f}×, worst {min(ratios):.2f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("numpy", *FRAMEWORKS), help="default: all but numpy")
    parser.add_argument("--setting", choices=SETTINGS, nargs="+", default=list(SETTINGS))
    parser.add_argument("--shape", nargs="+", type=shape_of, default=SHAPES, metavar="ROWSxSTEPS")
    parser.add_argument("--order", nargs="+", type=int, default=ORDERS)
    args = parser.parse_args()
    if args.backend is None:  # idle thread pools of one framework would slow the next
        for framework in FRAMEWORKS:
            command = ["-m", "benchmarks.speed", *sys.argv[1:], "--backend", framework]
            subprocess.run([sys.executable, *command], check=True)
        return
    for setting in args.setting:
        compare(args.backend, setting, args.shape, args.order)


if __name__ == "__main__":
    main()
