"""Our PPO with the value baseline beside Stable-Baselines3's: `python -m benchmarks.ppo`

Stable-Baselines3 runs with its own defaults, and with ours. Both get `VecNormalize`. A run's score
is the mean return of fresh episodes from its final stochastic policy. Everything has one thread.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

sys.path.append(str(Path(__file__).parents[1] / "examples"))

import charts
import stein_ppo
from stein import networks, rollouts, training
from stein.agent import Agent
from stein.settings import Settings

EPISODES = 20
Evaluate = Callable[[], float]


def ours(settings: Settings, steps: int) -> Evaluate:
    with tempfile.TemporaryDirectory() as folder:
        state = training.train(settings, steps, stein_ppo.update, Path(folder))

    def evaluate() -> float:
        envs = rollouts.vector(partial(rollouts.make, settings.task), EPISODES)
        agent = Agent(settings, envs)
        agent.load(state["agent"])
        return training.first_returns(agent.collect(envs, settings.seed)).mean().item()

    return evaluate


def stable_baselines(settings: Settings, steps: int, matched: bool) -> Evaluate:
    options = {
        "n_steps": settings.horizon,
        "batch_size": settings.minibatch,
        "policy_kwargs": {
            "net_arch": {"pi": 2 * [networks.POLICY_WIDTH], "vf": 2 * [networks.CRITIC_WIDTH]},
            "log_std_init": networks.FIRST_LOG_STD,
        },
    }
    envs = VecNormalize(make_vec_env(settings.task, settings.rows if matched else 1, settings.seed))
    model = PPO("MlpPolicy", envs, seed=settings.seed, device="cpu", **(options if matched else {}))
    model.learn(steps)
    envs.training = False
    return lambda: evaluate_policy(model, envs, EPISODES, deterministic=False)[0]


CONTENDERS = {
    "ours": ours,
    "sb3-matched": partial(stable_baselines, matched=True),
    "sb3-defaults": partial(stable_baselines, matched=False),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default=Settings.task)
    parser.add_argument("--steps", type=int, default=400_000)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in CONTENDERS}
    for seed in range(options.seeds):
        for name, train in CONTENDERS.items():
            began = time.perf_counter()
            evaluate = train(Settings(options.task, seed, clip=0.2), options.steps)
            seconds = time.perf_counter() - began
            results[name].append((evaluate(), seconds))
            print(f"seed {seed}, {name}: {results[name][-1][0]:.0f} in {seconds:.1f} s", flush=True)
    for name, found in results.items():
        returns, times = np.transpose(found)
        print(f"{name}: return {charts.summary(returns, 0)}, seconds {charts.summary(times)}")


if __name__ == "__main__":
    main()
