"""The loop that PPO and TRPO share, and their comparison of baselines."""

import argparse
import math
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import experiment
import numpy as np
import torch
from experiment import State
from torch import Tensor

from stein import report, rollouts
from stein.agent import Agent, Samples
from stein.rollouts import Steps
from stein.settings import Settings

Update = Callable[[Agent, Samples], None]


def reseed(*key: int) -> int:
    """Seed PyTorch from `key`, and return a seed for the environments."""
    first, second = np.random.SeedSequence(key).generate_state(2).tolist()
    torch.manual_seed(first)
    return second


def train(settings: Settings, steps: int, update: Update, folder: Path) -> State:
    """Train for `steps`, from the checkpoint in `folder` if there is one."""
    envs = rollouts.vector(partial(rollouts.make, settings.task), settings.rows)
    reseed(settings.seed)
    agent = Agent(settings, envs)

    def iteration(state: State, index: int) -> State:
        began = time.process_time()
        agent.load(state["agent"])
        batch = agent.collect(envs, reseed(settings.seed, 1, index))
        samples = agent.samples(batch, settings.gae_lambda, settings.baseline.trajectory_wise)
        left = unexplained(agent, batch, samples)
        if index:  # the first batch only sets the scales and starts the critics off
            update(agent, samples)
        agent.observe(batch)
        agent.fit_value(batch)
        if agent.psi:
            agent.fit_psi(batch)
        return {
            "agent": agent.dump(),
            "returns": np.append(state["returns"], first_returns(batch).mean()),
            "unexplained": np.append(state["unexplained"], left),
            "cpu_seconds": state["cpu_seconds"] + time.process_time() - began,
        }

    return experiment.iterate(
        iteration,
        {"agent": agent.dump(), "returns": [], "unexplained": [], "cpu_seconds": 0.0},
        math.ceil(steps / (settings.rows * settings.horizon)),
        checkpoint=folder / f"{run_name(settings)}.npz",
        settings=asdict(settings),
        status=lambda state: f"return {state['returns'][-5:].mean():.0f}",
    )


@torch.no_grad()
def unexplained(agent: Agent, batch: Steps, samples: Samples) -> float:
    """The share of the advantages' variance that ψ leaves, on a batch that it has not seen."""
    variate = agent.estimator_inputs(samples, samples.behaviour)["control_variate"]
    residual = samples.advantages - (variate.sampled if variate else 0)
    return float(residual.var() / agent.advantages(batch, agent.settings.gae_lambda).var())


def first_returns(steps: Steps) -> Tensor:
    """The return of each row's first episode. Later ones would favour those that end early."""
    ended = (steps.terminated | steps.truncated).int()
    return (steps.rewards * (ended.cumsum(1) == ended)).sum(1)


def run_name(settings: Settings) -> str:
    return f"{report.stem(settings)}_{settings.baseline}_seed{settings.seed}"


def compare(settings: Settings, update: Update, options: argparse.Namespace) -> None:
    """Train each baseline from the same seeds, and plot the curves."""
    folder = options.out / "checkpoints"
    seeds = range(settings.seed, settings.seed + options.seeds)
    runs = {
        str(baseline): [
            train(replace(settings, baseline=baseline, seed=seed), options.steps, update, folder)
            for seed in seeds
        ]
        for baseline in options.baseline
    }
    report.curves(settings, runs, options.out)
