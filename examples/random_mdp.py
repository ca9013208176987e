"""Figures 2, 3a and 3b of Farquhar et al. (2019): bias and variance on a random MDP.

python examples/random_mdp.py [--backend NAME]

As in the paper, only the first parameter's derivative is differentiated again above order 1.
"""

import argparse
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import charts
import experiment
import numpy as np

import anyorder as ao
from anyorder import control, tuning
from anyorder.conformance import oracle

STATES, ACTIONS, HORIZON, ROWS, DISCOUNT, ORDERS = 5, 4, 50, 512, 0.95, 3
CRITIC_NOISE = 10
SMALLEST_BATCH, FEWEST_BATCHES = 8, 4
RATES = np.linspace(0, 1, 9)
DIRECTION = np.eye(STATES * ACTIONS)[0].reshape(STATES, ACTIONS)
Array = Any


class Batch(NamedTuple):
    """Arrays of [groups, rows, time, ...]. Each group has its own copy of the parameters."""

    states: Array
    """One-hot, with the rows and time as one axis."""
    actions: Array
    rewards: Array
    values: tuple[Array, Array]
    noisy_values: tuple[Array, Array]
    q: Array
    """Of every action."""
    true_advantages: Array


def logits_of(parameters: Array, batch: Batch, xp: Any) -> Array:
    return xp.reshape(xp.matmul(batch.states, parameters), batch.q.shape)


def log_probs_of(parameters: Array, batch: Batch, xp: Any) -> Array:
    return control.Categorical(logits_of(parameters, batch, xp)).log_prob(batch.actions)


def estimators(backend: Any) -> dict[str, Callable[[Array, Batch], Array]]:
    """Those of figure 2. All but DiCE have the exact V."""

    def compiled(estimator: ao.Estimator, critic: bool = True) -> Callable[[Array, Batch], Array]:
        objective = ao.compile(ao.graphs.mdp(value=critic), estimator, backend)
        return lambda parameters, batch: objective(
            a=log_probs_of(parameters, batch, backend.xp),
            r=batch.rewards,
            **({"v": batch.values} if critic else {}),
        )

    def all_actions(parameters: Array, batch: Batch) -> Array:
        logits = logits_of(parameters, batch, backend.xp)
        variate = ao.all_actions(batch.q, batch.actions, logits)
        return ao.loaded_dice(
            control.Categorical(logits).log_prob(batch.actions),
            batch.true_advantages,
            discount=DISCOUNT,
            control_variate=variate,
        )

    return {
        "DiCE": compiled(ao.DiCE(discount=DISCOUNT), critic=False),
        "Mao et al.": compiled(ao.DiCEWithBaseline(discount=DISCOUNT)),
        "LVC": compiled(ao.LVC(discount=DISCOUNT)),
        "Loaded DiCE": compiled(ao.LoadedDiCE(discount=DISCOUNT, gae_lambda=0.0)),
        "All-actions, exact Q": all_actions,
    }


class Experiment:
    def __init__(self, options: argparse.Namespace) -> None:
        self.backend = importlib.import_module(f"anyorder.backends.{options.backend}")
        self.jit = {"jax": "jit", "tensorflow": "function"}.get(options.backend)
        self.jit = self.jit and getattr(importlib.import_module(options.backend), self.jit)
        rng = np.random.default_rng(options.seed)
        self.mdp = mdp = oracle.random_mdp(rng, STATES, ACTIONS, DISCOUNT)
        self.logits = rng.normal(size=(STATES, ACTIONS))
        self.values, self.q = (
            oracle.values(mdp, self.logits),
            oracle.action_values(mdp, self.logits),
        )
        self.noisy_values = self.values + rng.normal(0, CRITIC_NOISE, STATES)
        # The target of episodes that are cut short, where V stands for the rest.
        known = mdp, self.logits, DIRECTION, ORDERS - 1
        self.truth = oracle.gradient_derivatives(*known, HORIZON, final_values=self.values)
        self.episodes = [
            oracle.sample_episodes(mdp, self.logits, HORIZON, ROWS, rng)
            for _ in range(options.batches)
        ]

    def batches(self, groups: int) -> list[Batch]:
        def array(x: np.ndarray) -> Array:
            return self.backend.asarray(x.astype(np.float32).reshape(groups, -1, *x.shape[1:]))

        return [
            Batch(
                array(np.eye(STATES)[each.states.ravel()]),
                array(each.actions),
                array(each.rewards),
                tuple(map(array, each.values(self.values))),
                tuple(map(array, each.values(self.noisy_values))),
                array(self.q[each.states]),
                array(self.q[each.states, each.actions] - self.values[each.states]),
            )
            for each in self.episodes
        ]

    def derivatives(self, objective: Callable[..., Array], groups: int) -> Callable[..., Any]:
        logits, direction = (np.tile(x, (groups, 1, 1)) for x in (self.logits, DIRECTION))
        parameters = self.backend.asarray(logits.astype(np.float32))
        return tuning.derivatives(
            objective, parameters, orders=ORDERS, direction=direction, jit=self.jit
        )

    def convergence(self) -> dict[str, Any]:
        """Figure 2: the correlation of each batch's estimate with the truth, by batch size."""
        groups = ROWS // SMALLEST_BATCH
        batches, objectives = self.batches(groups), estimators(self.backend)
        counts = 2 ** np.arange((len(batches) * groups // FEWEST_BATCHES).bit_length())
        data: dict[str, Any] = {"batch_sizes": SMALLEST_BATCH * counts}
        for name in experiment.progress(list(objectives), "figure 2"):
            found = np.array(list(map(self.derivatives(objectives[name], groups), batches)))
            small = found.reshape(len(batches), ORDERS, groups, -1).swapaxes(1, 2)
            small = small.reshape(-1, ORDERS, self.logits.size)
            means = (
                small[: len(small) // n * n].reshape(-1, n, *small.shape[1:]).mean(1)
                for n in counts
            )
            summaries = [charts.mean_and_error(self.correlations(each)) for each in means]
            data[name] = dict(
                zip(("mean", "error"), np.transpose(summaries, (1, 2, 0)), strict=True)
            )
        return data

    def correlations(self, estimates: np.ndarray) -> np.ndarray:
        """Over the parameters. A softmax's derivatives sum to zero, so nothing needs centring."""
        truth = self.truth.reshape(ORDERS, -1)
        lengths = np.linalg.norm(estimates, axis=-1) * np.linalg.norm(truth, axis=-1)
        return (estimates * truth).sum(-1) / lengths

    def trade_off(self, label: str, critic: str, **grid: Any) -> dict[str, Any]:
        """Figure 3: bias and deviation, as lengths over the parameters, along one axis of rates."""
        compiled = ao.compile(ao.graphs.mdp(), ao.LoadedDiCE(discount=DISCOUNT), self.backend)

        def objective(parameters: Array, batch: Batch, tau: Array, lam: Array) -> Array:
            log_probs = log_probs_of(parameters, batch, self.backend.xp)
            values = getattr(batch, critic)
            return compiled(a=log_probs, r=batch.rewards, v=values, gae_lambda=tau, dice_lambda=lam)

        [report] = (
            tuning.compare(
                self.derivatives(objective, 1), self.batches(1), truth=self.truth, **grid
            )
            for _ in experiment.progress([label], label)
        )
        errors = np.array([report.errors(order + 1) for order in range(ORDERS)]).swapaxes(0, 1)
        bias, bias_error, variance, variance_error = errors[:4]
        return {
            "bias": {"mean": bias, "error": bias_error},
            "deviation": {"mean": variance**0.5, "error": variance_error / (2 * variance**0.5)},
        }


def draw(axes: np.ndarray, x: np.ndarray, lines: dict[str, Any], **labels: str) -> None:
    for order, panel in enumerate(axes):
        for name, line in lines.items():
            values, bars = line["mean"][order], line["error"][order]
            style = ".--" if name == "LVC" else ".-"  # at order 1 it lies on Mao et al.
            panel.errorbar(x, values, bars, fmt=style, capsize=2, lw=1.2, label=name)
        panel.set(title=f"order {order + 1}", **labels)
    axes[0].legend(fontsize="small")


def main(options: argparse.Namespace) -> None:
    run = Experiment(options)
    second = run.convergence()
    by_tau = run.trade_off("figure 3a", "noisy_values", gae_lambdas=RATES, dice_lambdas=[1])
    by_lambda = run.trade_off("figure 3b", "values", gae_lambdas=[0], dice_lambdas=RATES)

    plot, axes = experiment.figure(3, ORDERS)
    lines = {name: line for name, line in second.items() if name != "batch_sizes"}
    draw(axes[0], second["batch_sizes"], lines, xlabel="episodes in a batch", xscale="log")
    draw(axes[1], RATES, by_tau, xlabel="τ (gae_lambda), with a noisy V and λ = 1")
    draw(axes[2], RATES, by_lambda, xlabel="λ (dice_lambda), with the exact V and τ = 0")
    names = ("Figure 2: correlation with the truth", "Figure 3a", "Figure 3b")
    for panel, name in zip(axes[:, 0], names, strict=True):
        panel.set_ylabel(name)
    for panel in axes[1:].flat:
        panel.set_ylim(bottom=0)
    header = {"backend": options.backend, "seed": options.seed, "batches": options.batches}
    figures = {"figure_2": second, "rates": RATES, "figure_3a": by_tau, "figure_3b": by_lambda}
    experiment.save(options.out, "random_mdp", plot, header | figures)


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = experiment.parser(__doc__)
    parser.add_argument("--backend", choices=["jax", "torch", "tensorflow", "numpy"], default="jax")
    parser.add_argument("--batches", type=experiment.at_least(3), help=f"of {ROWS} (default: 200)")
    options = parser.parse_args(arguments)
    options.batches = options.batches or (4 if options.quick else 200)
    return options


if __name__ == "__main__":
    main(parse())
