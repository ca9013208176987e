"""What a MAML run depends on, at the paper's scale and at smaller ones, and the command line."""

import argparse
from dataclasses import dataclass, fields
from typing import Any

import experiment
from experiment import fraction, positive


@dataclass(frozen=True)
class Settings:
    """The defaults are those of Farquhar et al. (2019), or else of Finn et al. (2017)."""

    task: str
    seed: int = 0
    gae_lambda: float = 0.0
    dice_lambda: float = 0.0
    tasks: int = 40
    episodes: int = 20
    horizon: int = 200
    discount: float = 0.97
    hidden: int = 100
    inner_rate: float = 0.1
    outer_rate: float = 0.0005
    reward_noise: float = 0.01
    conditioned: bool = False
    """Standardise the observations, and start with an output layer a tenth as large."""
    euler: bool = False
    """Step the ant with Euler's method, as the cheetah is. Its own RK4 costs four times as much."""


ROBOTS = ["CheetahDir", "CheetahVel", "AntVel"]
PAPER: dict[str, Any] = {"iterations": 500}
REDUCED = {"tasks": 8, "horizon": 100, "inner_rate": 0.3, "outer_rate": 0.002, "iterations": 250}
REDUCED |= {"conditioned": True, "euler": True}
NAVIGATION = {"tasks": 20, "episodes": 10, "gae_lambda": 1.0, "outer_rate": 0.003}
SWEEP = {"tasks": 4, "horizon": 50}
QUICK = {"tasks": 4, "episodes": 10, "horizon": 20, "iterations": 10}


def choose(task: str, options: argparse.Namespace) -> tuple[Settings, int]:
    """The settings of one task and its number of iterations: a scale, then the options given."""
    chosen = dict(PAPER)
    if task == "Navigation":
        chosen |= {"horizon": 100} | ({} if options.paper else NAVIGATION | {"iterations": 150})
    elif not options.paper:
        chosen |= REDUCED | (SWEEP if options.sweep else {})
    if options.quick:
        chosen |= QUICK
    for name in ["iterations", *(field.name for field in fields(Settings)[1:])]:
        if getattr(options, name, None) is not None:
            chosen[name] = getattr(options, name)
    iterations = chosen.pop("iterations")
    return Settings(task, **chosen), iterations


def parse(description: str | None, arguments: list[str] | None = None) -> argparse.Namespace:
    parser, count = experiment.parser(description), experiment.at_least(1)
    add = parser.add_argument
    add("--task", nargs="+", choices=["Navigation", *ROBOTS], help="one family of tasks or more")
    add("--sweep", action="store_true", help="sweep τ at λ = 0, then λ at the best τ")
    add("--grid", nargs="+", type=fraction, default=[0.0, 0.5, 0.9, 1.0], help="values to sweep")
    add("--paper", action="store_true", help="the paper's full settings")
    add("--seeds", type=count, default=1, help="how many seeds, counting up from --seed")
    add("--threads", type=count, help="threads in each process (default: PyTorch's)")
    add("--iterations", type=count, help="outer steps; a larger number extends a finished run")
    add("--tasks", type=count, help="tasks in a batch")
    add("--episodes", type=experiment.at_least(2), help="episodes of a task, before and after")
    add("--horizon", type=count, help="steps in an episode")
    add("--gae-lambda", type=fraction, help="τ of the inner step")
    add("--dice-lambda", type=fraction, help="λ of the inner step")
    add("--inner-rate", type=positive, help="size of the inner step")
    add("--outer-rate", type=positive, help="Adam's learning rate")
    options = parser.parse_args(arguments)
    if options.paper and options.quick:
        parser.error("--paper and --quick are different scales: pass one")
    if options.sweep and (options.gae_lambda, options.dice_lambda) != (None, None):
        parser.error("--sweep sets --gae-lambda and --dice-lambda itself: pass --grid")
    options.task = options.task or (ROBOTS if options.sweep else ["Navigation", "CheetahDir"])
    return options
