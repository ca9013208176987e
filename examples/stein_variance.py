"""How much variance Stein control variates remove from a fixed policy's derivatives, in PyTorch.

python examples/stein_variance.py --task Hopper-v5

PPO trains a policy, which is then held still, early and late in its training. V and each ψ get
the same network, data and fitting effort. All are measured on the same fresh rows.
"""

import argparse
from dataclasses import asdict, replace
from functools import cached_property, partial

import experiment
import stein_ppo
from experiment import State
from stein import branches, derivatives, rollouts, settings, statistics, training, variance_report
from stein.agent import Agent
from stein.rollouts import Steps
from stein.settings import Baseline, Settings
from torch import Tensor

ENVIRONMENTS = 16
FIT_RATE, FIT_MINIBATCH = 4e-3, 500
FITTING, FRESH, BRANCHES, NETWORKS = range(2, 6)


class Study:
    """One policy, and the data that its estimators share. Data is drawn when first needed."""

    def __init__(self, chosen: Settings, steps: int, options: argparse.Namespace) -> None:
        self.options = options
        self.settings = replace(chosen, epochs=1, minibatch=FIT_MINIBATCH)
        self.envs = rollouts.vector(partial(rollouts.make, chosen.task), ENVIRONMENTS)
        self.plain = Agent(self.settings, self.envs)
        self.folder = options.out / "checkpoints" / f"variance_{steps}"
        self.plain.load(training.train(chosen, steps, stein_ppo.update, self.folder)["agent"])

    def collect(self, key: int, rows: int) -> Steps:
        seed = training.reseed(self.settings.seed, key)
        starts = range(seed, seed + rows, ENVIRONMENTS)
        batches = [self.plain.collect(self.envs, start) for start in starts]
        return rollouts.joined(batches).map(lambda array: array[:rows])

    @cached_property
    def fitting(self) -> Steps:
        return self.collect(FITTING, self.options.fit_rows)

    @cached_property
    def fresh(self) -> Steps:
        return self.collect(FRESH, self.options.fresh_rows)

    @cached_property
    def branches(self) -> branches.Branches:
        rows, options = self.fresh, self.options
        seed = training.reseed(self.settings.seed, FRESH)
        training.reseed(self.settings.seed, BRANCHES)
        return branches.branch(self.plain, rows, seed, options.states, options.dice_lambda)

    @cached_property
    def reference(self) -> Tensor:
        return derivatives.of_rows(self.plain, self.fresh, self.options.dice_lambda)

    def fitted(self, baseline: Baseline) -> Agent:
        """Fit V, or a ψ on top of that V, with a learning rate that falls to zero."""
        rows, epochs = self.fitting, self.options.fit_epochs
        training.reseed(self.settings.seed, NETWORKS)
        chosen = replace(self.settings, baseline=baseline)
        if baseline.psi == "state":  # its best target is the very advantage that it is taken from
            chosen = replace(chosen, psi_lambda=chosen.gae_lambda)
        agent = Agent(chosen, self.envs)
        agent.load_state_dict(self.plain.state_dict(), strict=False)
        for epoch in range(epochs):
            [group] = agent.optimisers["psi" if agent.psi else "value"].param_groups
            group["lr"] = FIT_RATE * (1 - epoch / epochs)
            (agent.fit_psi if agent.psi else agent.fit_value)(rows)
        return agent

    def measure(self, agent: Agent) -> dict[str, Tensor]:
        fresh, branched, dice_lambda = self.fresh, self.branches, self.options.dice_lambda
        training.reseed(self.settings.seed, NETWORKS)
        rows = derivatives.of_rows(agent, fresh, dice_lambda)
        found = {
            "deviations": statistics.deviations(rows),
            "by_size": statistics.variance_by_size(rows),
            "gap": statistics.gap(rows - self.reference),
            "p_value": statistics.p_value(rows - self.reference),
            "split": statistics.split(derivatives.of_branches(agent, branched, dice_lambda)),
        }
        return {f"{agent.settings.baseline}/{name}": value for name, value in found.items()}

    def run(self) -> State:
        """V first, then each ψ with and without the trajectory-wise correction."""
        fits = [settings.VALUE, Baseline("state")]
        fits += [Baseline(psi, fit) for psi in self.options.psi for fit in self.options.fit]

        def step(state: State, index: int) -> State:
            if index == 0:
                self.plain = self.fitted(fits[0])
                state = {"plain": self.plain.dump(), "return": training.first_returns(self.fresh)}
                return state | self.measure(self.plain)
            self.plain.load(state["plain"])
            agent = self.fitted(fits[index])
            state = state | self.measure(agent)
            if fits[index].psi != "state":
                later = fits[index]._replace(trajectory_wise=True)
                agent.settings = replace(agent.settings, baseline=later)
                state |= self.measure(agent)
            return state

        sizes = {name: getattr(self.options, name) for name in SIZES}
        return experiment.iterate(
            step,
            {},
            len(fits),
            checkpoint=self.folder / f"variance_{training.run_name(self.settings)}.npz",
            settings=asdict(self.settings) | sizes | {"fits": fits},
        )


SIZES = ("fit_rows", "fit_epochs", "fresh_rows", "states", "dice_lambda")
QUICK = {"early": 400, "fit_rows": 8, "fit_epochs": 2, "fresh_rows": 16, "states": 4}


def parse() -> argparse.Namespace:
    parser, count = settings.parser(__doc__), experiment.at_least
    add = partial(parser.add_argument, metavar="N")
    add("--early", type=count(1), default=40_000, help="steps of training of the early policy")
    add("--fit-rows", type=count(1), default=400, help="rows that V and ψ are fitted on")
    add("--fit-epochs", type=count(1), default=20, help="passes over those rows")
    add("--fresh-rows", type=count(8), default=256, help="rows that are measured")
    add("--states", type=count(2), default=200, help="states at which the variance is split")
    add("--dice-lambda", type=experiment.fraction, default=0.9, help="λ of the second derivative")
    parser.add_argument("--psi", nargs="+", choices=settings.SHAPES, default=settings.SHAPES)
    parser.add_argument("--fit", nargs="+", choices=settings.FITS, default=settings.FITS)
    return settings.parse(parser, **QUICK)


if __name__ == "__main__":
    options = parse()
    chosen = settings.chosen(options, clip=0.2)
    stages = {"early": options.early, "late": options.steps}
    results = {stage: Study(chosen, steps, options).run() for stage, steps in stages.items()}
    header = {"training_steps": stages} | {name: getattr(options, name) for name in SIZES}
    variance_report.write(chosen, header, results, options.out)
