"""MAML (Finn et al. 2017) with Loaded DiCE as its inner objective, in PyTorch.

python examples/maml.py                      learn 2D navigation and CheetahDir
python examples/maml.py --sweep --seeds 3    figures 4 and 5 of Farquhar et al. (2019)
python examples/maml.py --sweep --paper      the same at the paper's full scale
torchrun [options] examples/maml.py          spread each task batch over processes or machines
"""

import argparse
import time
from dataclasses import asdict, replace
from pathlib import Path

import experiment
import numpy as np
import torch
from experiment import State
from meta import report, workers
from meta.rollouts import Sampler, make_policy
from meta.settings import Settings, choose, parse
from torch import Tensor
from torch.optim.adam import adam

import anyorder

TRAINING, EVALUATION = 0, 1
EVALUATION_TASKS = 20


def meta_gradient(start: Tensor, sampler: Sampler, settings: Settings) -> tuple[Tensor, Tensor]:
    """Each task's meta-gradient, and its mean returns before and after one inner step.

    `start` is [tasks, parameters]. Tasks do not interact, so the gradient of a sum over them
    holds each one's own gradient. As is usual in MAML, both objectives are means over steps,
    and leave out γ^t.
    """
    log_probs, steps = sampler.policy.log_probs, settings.episodes * settings.horizon

    before = sampler.sample(start, settings.gae_lambda)
    inner = anyorder.loaded_dice(
        log_probs(start, before.observations, before.actions),
        before.advantages,
        discount=1.0,
        dice_lambda=settings.dice_lambda,
        reduce="sum",
    )
    [gradient] = torch.autograd.grad(inner / steps, start, create_graph=True)
    adapted = start + settings.inner_rate * gradient

    # The outer objective is differentiated once, so the plain policy gradient is right for it.
    after = sampler.sample(adapted, gae_lambda=1.0)
    outer = anyorder.surrogate(
        log_probs(adapted, after.observations, after.actions),
        after.advantages,
        discount=1.0,
        reduce="sum",
    )
    [gradient] = torch.autograd.grad(outer / steps, start)
    return gradient, torch.stack([each.rewards.sum(2).mean(1) for each in (before, after)], 1)


def run_share(
    share: range, parameters: np.ndarray, settings: Settings, key: tuple[int, int]
) -> np.ndarray:
    """One process's sums over its tasks: CPU seconds, the two returns, and the meta-gradient."""
    began = time.process_time()
    start = torch.tensor(parameters, requires_grad=True).expand(len(share), -1)
    gradients, returns = meta_gradient(start, Sampler(settings, key, share), settings)
    return np.r_[time.process_time() - began, returns.sum(0), gradients.sum(0)]


def run_batch(parameters: np.ndarray, settings: Settings, key: tuple[int, int]) -> State:
    total = np.sum(workers.spread(run_share, settings.tasks, parameters, settings, key), axis=0)
    if not np.isfinite(total).all():
        raise SystemExit(f"{settings} diverged. Lower --inner-rate or --outer-rate.")
    mean = total / settings.tasks
    return {"cpu_seconds": total[0], "returns": mean[1:3], "gradient": mean[3:]}


def untrained(settings: Settings) -> np.ndarray:
    output_scale = 0.1 if settings.conditioned else 1.0
    return make_policy(settings).initial(np.random.default_rng(settings.seed), output_scale)


def train(settings: Settings, iterations: int, out: Path) -> State:
    """Ascend the meta-gradient with Adam, from the checkpoint if there is one."""

    def step(state: State, index: int) -> State:
        batch = run_batch(state["parameters"], settings, (TRAINING, index))
        moved = {name: torch.tensor(state[name]) for name in ("parameters", "mean", "square")}
        adam(
            [moved["parameters"]],
            [torch.tensor(batch["gradient"], dtype=torch.float32)],
            [moved["mean"]],
            [moved["square"]],
            [],
            [torch.tensor(float(index))],
            lr=settings.outer_rate,
            maximize=True,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0.0,
            amsgrad=False,
        )
        return {name: value.numpy() for name, value in moved.items()} | {
            "returns": np.vstack([state["returns"], batch["returns"]]),
            "cpu_seconds": state["cpu_seconds"] + batch["cpu_seconds"],
        }

    parameters = untrained(settings)
    start = {"parameters": parameters, "mean": 0 * parameters, "square": 0 * parameters}
    name = "{task}_{tasks}x{episodes}x{horizon}_tau{gae_lambda}_lambda{dice_lambda}_seed{seed}.npz"
    return experiment.iterate(
        step,
        start | {"returns": np.empty((0, 2)), "cpu_seconds": 0.0},
        iterations,
        checkpoint=out / "checkpoints" / name.format(**asdict(settings)),
        settings=asdict(settings),
        status=lambda state: "return {:.1f} → {:.1f}".format(*state["returns"][-10:].mean(0)),
    )


def evaluate(settings: Settings, parameters: np.ndarray, inner_rate: float) -> np.ndarray:
    """The mean returns before and after adaptation, on tasks that training never drew."""
    fresh = replace(settings, tasks=EVALUATION_TASKS, inner_rate=inner_rate)
    return run_batch(parameters, fresh, (EVALUATION, 0))["returns"]


def learn(seeds: list[Settings], iterations: int, out: Path) -> None:
    """Train, then compare with an untrained start, which gets the best of four inner rates."""
    runs = [train(each, iterations, out) for each in seeds]
    trained = [
        evaluate(each, run["parameters"], each.inner_rate)
        for each, run in zip(seeds, runs, strict=True)
    ]
    rates = [factor * seeds[0].inner_rate for factor in (1, 3, 10, 30)]
    baselines = {
        rate: [evaluate(each, untrained(each), rate) for each in seeds]
        for rate in experiment.progress(rates, "untrained start")
    }
    report.learning(seeds, runs, trained, baselines, out)


def sweep(seeds: list[Settings], iterations: int, out: Path, grid: list[float]) -> None:
    """Sweep τ at λ = 0, then λ at the best τ."""

    def runs(tau: float, lam: float) -> list[State]:
        changed = [replace(each, gae_lambda=tau, dice_lambda=lam) for each in seeds]
        return [train(each, iterations, out) for each in changed]

    by_tau = {tau: runs(tau, 0.0) for tau in grid}
    best = max(grid, key=lambda tau: report.final_returns(by_tau[tau]).mean())
    report.sweeps(seeds, by_tau, best, {lam: runs(best, lam) for lam in grid}, out)


def main(options: argparse.Namespace) -> None:
    for task in options.task:
        settings, iterations = choose(task, options)
        seeds = [replace(settings, seed=settings.seed + k) for k in range(options.seeds)]
        if options.sweep:
            sweep(seeds, iterations, options.out, options.grid)
        else:
            learn(seeds, iterations, options.out)


if __name__ == "__main__":
    options = parse(__doc__)
    if options.threads:
        torch.set_num_threads(options.threads)
    workers.launch(lambda: main(options))
