"""Compile time, memory, growth and rounding: `python -m benchmarks.scaling --backend NAME`.

Memory is read from /proc, so that part needs Linux with glibc.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from benchmarks.speed import FRAMEWORKS, converted, load, peer_jobs
from benchmarks.task import DISCOUNT, GAE_LAMBDA, make_batch, ours
from benchmarks.timing import Job, interleaved, once

DICE_LAMBDA = 0.9
SIZES = [(500, 200), (5_000, 200), (50_000, 200), (1, 100_000), (1, 1_000_000), (1, 10_000_000)]


def compile_time(framework: str) -> None:
    """Seconds from the function to its first result, at order 2."""
    contenders, objective = load(framework), partial(ours, dice_lambda=DICE_LAMBDA)

    def first_call(function: Callable[..., object], rows: int, steps: int) -> float:
        batch = converted(contenders, make_batch(rows, steps, ends=True))
        return once(lambda: contenders.prepare(function, batch, 2)())

    peers = contenders.peers(converted(contenders, make_batch(2, 9, ends=True)), DICE_LAMBDA)
    for function in (objective, *peers.values()):
        first_call(function, 2, 9)  # the framework's own start-up
    for rows, steps in ((20, 100), (20, 1_000), (20, 10_000), (1, 10_000)):
        own = min(first_call(objective, rows, steps + i) for i in range(3))
        best = min(first_call(peer, rows, steps + i) for peer in peers.values() for i in range(3))
        print(f"{rows}×{steps}: ours {own:.2f} s, peer {best:.2f} s", flush=True)


def peak_megabytes(job: Job) -> float:
    """How far one call raises the resident set."""

    def read(field: str) -> float:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3

    job()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = read("VmRSS")
    job()
    return read("VmHWM") - before


def memory(framework: str) -> None:
    """Peak memory at order 2, beside the leanest peer's."""
    # These make freed arrays go back to the system, so that the resident set shows what is live.
    settings = {"MALLOC_MMAP_THRESHOLD_": "65536", "TF_ENABLE_ONEDNN_OPTS": "0"}
    code = f"from benchmarks.scaling import print_memory; print_memory({framework!r})"
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, check=True)


def print_memory(framework: str) -> None:
    contenders = load(framework)
    for rows, steps in SIZES:
        batch = converted(contenders, make_batch(rows, steps, ends=True))
        own = peak_megabytes(contenders.prepare(partial(ours, dice_lambda=DICE_LAMBDA), batch, 2))
        peers = peer_jobs(framework, batch, DICE_LAMBDA, 2) if rows == 5_000 else {}
        beside = f", peer {min(map(peak_megabytes, peers.values())):.1f} MB" if peers else ""
        print(f"{rows}×{steps}: ours {own:.1f} MB{beside}", flush=True)


def growth(framework: str) -> None:
    """Time at order 2 as the batch grows tenfold, beside one elementwise product."""
    contenders = load(framework)
    for rows, steps in SIZES:
        batch = converted(contenders, make_batch(rows, steps, ends=True))
        job = contenders.prepare(partial(ours, dice_lambda=DICE_LAMBDA), batch, 2)
        product = partial(lambda batch: np.asarray(batch.rewards * batch.values), batch)
        seconds = interleaved({"ours": job, "product": product}, rounds=3)
        own, least = seconds["ours"] * 1e3, seconds["product"] * 1e3
        print(f"{rows}×{steps}: ours {own:.2f} ms, one product {least:.3f} ms", flush=True)


def rounding(framework: str) -> None:
    """Float32 error of the Hessian-vector product on one episode of 100,000 steps."""
    contenders, host = load(framework), make_batch(1, 100_000, ends=False)
    flagged = host._replace(terminated=np.zeros((1, 100_000), bool))

    def decayed(x: np.ndarray, rate: float) -> np.ndarray:
        return lfilter([1.0], [1.0, -rate], x.astype(np.float64))

    errors = host.rewards[0] + DISCOUNT * host.next_values[0].astype(np.float64) - host.values[0]
    advantages, u = decayed(errors[::-1], DISCOUNT * GAE_LAMBDA)[::-1], host.direction[0]
    for weight_rate in (DISCOUNT, 1.0):  # γ^t hides all but the first thousand steps
        weights = advantages * weight_rate ** np.arange(len(u))
        for dice_lambda in (DICE_LAMBDA, 1.0):
            exact = weights * (decayed(u, dice_lambda) - u)
            exact += decayed((weights * u)[::-1], dice_lambda)[::-1]
            objective = partial(ours, dice_lambda=dice_lambda, weight_rate=weight_rate)
            batches = (converted(contenders, batch) for batch in (host, flagged))
            found = [np.asarray(contenders.prepare(objective, batch, 2)())[0] for batch in batches]
            error = np.abs(found - exact).max() / np.abs(exact).max()
            print(f"discount={weight_rate}, dice_lambda={dice_lambda}: {error:.1e}", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (compile_time, memory, growth, rounding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("numpy", *FRAMEWORKS), required=True)
    parser.add_argument("--part", choices=parts, nargs="+", default=list(parts))
    args = parser.parse_args()
    for name in args.part:
        print(parts[name].__doc__)
        parts[name](args.backend)


if __name__ == "__main__":
    main()
