"""What a run depends on, and the command line that the Stein examples share."""

import argparse
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import experiment
import torch

SHAPES = ("linear", "quadratic", "mlp")
FITS = ("fitq", "minvar")


class Baseline(NamedTuple):
    """What is taken off the returns: V alone, or V and a ψ."""

    psi: str = "value"
    fit: str = "fitq"
    trajectory_wise: bool = False

    def __str__(self) -> str:
        if self.psi not in SHAPES:
            return self.psi
        return f"{self.psi}-{self.fit}{'-trajectory' * self.trajectory_wise}"

    @classmethod
    def parse(cls, text: str) -> "Baseline":
        choices = {str(each): each for each in (VALUE, *ACTION_DEPENDENT)}
        if text not in choices:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
        return choices[text]


VALUE = Baseline()
ACTION_DEPENDENT = [
    Baseline(psi, fit, later) for psi in SHAPES for fit in FITS for later in (False, True)
]


@dataclass(frozen=True)
class Settings:
    """A batch is `rows` environments, each reset and then run for `horizon` steps."""

    task: str = "HalfCheetah-v5"
    seed: int = 0
    baseline: Baseline = VALUE
    rows: int = 4
    horizon: int = 1000
    discount: float = 0.99
    gae_lambda: float = 0.95
    psi_lambda: float = 0.4
    """The `gae_lambda` of the advantages that ψ is fitted to."""
    algorithm: str = "ppo"
    target_kl: float = 0.02
    clip: float | None = None
    rate: float = 3e-4
    critic_rate: float = 1e-3
    epochs: int = 10
    minibatch: int = 250


QUICK = {"horizon": 100, "steps": 1200, "minibatch": 200, "epochs": 3}


def parser(description: str | None) -> argparse.ArgumentParser:
    options, count = experiment.parser(description), experiment.at_least(1)
    add = options.add_argument
    add("--task", help=f"a Gymnasium task with continuous actions (default: {Settings.task})")
    add("--steps", type=count, default=400_000, help="of training (default: %(default)s)")
    add("--rows", type=count, help="environments in a batch")
    add("--horizon", type=count, help="steps of each environment in a batch")
    add("--discount", type=experiment.fraction, help="γ")
    add("--gae-lambda", type=experiment.fraction, help="τ of the policy's advantages")
    add("--psi-lambda", type=experiment.fraction, help="τ of the advantages that ψ is fitted to")
    add("--target-kl", type=experiment.positive, help="the KL that an update aims for")
    add("--threads", type=count, default=1, help="for PyTorch (default: %(default)s)")
    return options


def add_comparison(options: argparse.ArgumentParser, *default: str) -> None:
    """The options of a program that compares learning curves."""
    options.add_argument(
        "--baseline",
        nargs="+",
        type=Baseline.parse,
        default=[Baseline.parse(each) for each in default],
        metavar="NAME",
        help=f"value, or {{{','.join(SHAPES)}}}-{{{','.join(FITS)}}}, with -trajectory on the end "
        f"to correct for later actions too (default: {' '.join(default)})",
    )
    options.add_argument(
        "--seeds", type=experiment.at_least(1), default=1, help="how many, counting up from --seed"
    )


def parse(options: argparse.ArgumentParser, **quick: Any) -> argparse.Namespace:
    """Read the command line. `--quick` changes the defaults, so other options still count."""
    if options.parse_args().quick:
        options.set_defaults(**QUICK, **quick)
    parsed = options.parse_args()
    torch.set_num_threads(parsed.threads)
    return parsed


def chosen(options: argparse.Namespace, **fixed: Any) -> Settings:
    names = [field.name for field in fields(Settings) if field.name != "baseline"]
    given = {name: getattr(options, name, None) for name in names}
    return Settings(**{name: x for name, x in given.items() if x is not None}, **fixed)
