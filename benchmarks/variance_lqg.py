"""Variance and time of derivatives on linear-Gaussian problems: `python -m benchmarks.variance_lqg`

Every estimator sees the same batches and the same V, with `gae_lambda=1`. Figures are for orders
1 / 2 / 3, relative to Loaded DiCE.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import ortho_group

import anyorder as ao
from anyorder import control
from anyorder.conformance.oracle import gaussian
from anyorder.conformance.oracle.gaussian import LQG, LinearPolicy
from anyorder.control import Gaussian, Quadratic
from anyorder.protocol import Array
from benchmarks import timing, variance

SIZE, HORIZON, ROWS, DISCOUNT, STD = 4, 20, 128, 0.95, 0.5
SETTINGS = ((0.05, "exact"), (0.05, "fitted"), (0.0, "exact"), (0.2, "exact"))
"""The dynamics noise, and the kind of V."""
REFERENCE, PUBLISHED, OURS = "Loaded DiCE", "Stein as published", "Closed form, trajectory-wise"


class Batch(NamedTuple):
    states: Array
    actions: Array
    rewards: Array
    values: tuple[Array, Array]
    noise: Array
    exact: Quadratic
    fitted: Quadratic | None = None
    earlier: Quadratic | None = None


def unflatten(parameters: Array) -> tuple[Array, Array, Array]:
    """The gain, the offset and the deviations."""
    table = parameters.reshape(SIZE, SIZE + 2)
    return table[:, :SIZE], table[:, SIZE], table[:, SIZE + 1]


def linear_policy(parameters: np.ndarray) -> LinearPolicy:
    gain, offset, std = unflatten(parameters)
    return LinearPolicy(gain, offset, np.diag(std))


def policy_of(parameters: Array, batch: Batch) -> Gaussian:
    gain, offset, std = unflatten(parameters)
    return Gaussian(batch.states @ gain.T + offset, std)


def random_problem(rng: np.random.Generator, noise: float) -> tuple[LQG, np.ndarray, np.ndarray]:
    """A damped rotation, a policy that has not learnt to steer it, and a direction."""
    transition = 0.8 * ortho_group.rvs(SIZE, random_state=rng)
    steering = 0.25 * rng.normal(size=(SIZE, SIZE))
    problem = LQG(transition, steering, np.zeros(SIZE), HORIZON, DISCOUNT, 0.1, noise, 1.0)
    parameters = np.c_[0.1 * rng.normal(size=(SIZE, SIZE + 1)), np.full(SIZE, STD)].ravel()
    direction = rng.normal(size=parameters.shape)
    return problem, parameters, direction / np.linalg.norm(direction)


def fitted_values(episodes: gaussian.Episodes) -> np.ndarray:
    """Quadratic forms as in `gaussian.values`, by least squares from the last step backwards."""
    z = np.concatenate([episodes.states, np.ones((ROWS, HORIZON + 1, 1))], axis=-1)
    products = (z[..., None] * z[..., None, :]).reshape(ROWS, HORIZON + 1, -1)
    forms = np.zeros((HORIZON + 1, (SIZE + 1) ** 2))
    for t in reversed(range(HORIZON)):
        targets = episodes.rewards[:, t] + DISCOUNT * products[:, t + 1] @ forms[t + 1]
        forms[t] = np.linalg.lstsq(products[:, t], targets)[0]
    return forms.reshape(-1, SIZE + 1, SIZE + 1)


def exact_psi(problem: LQG, policy: LinearPolicy, states: np.ndarray) -> Quadratic:
    """The true advantage, which no fit can know."""
    ahead = DISCOUNT * gaussian.values(problem, policy)[1:, :SIZE]
    mean = states @ policy.gain.T + policy.offset
    moved = states @ problem.transition.T + mean @ problem.control.T
    pull = np.matvec(ahead[..., :SIZE], moved) + ahead[..., SIZE]
    bend = problem.control.T @ ahead[..., :SIZE] @ problem.control
    curvature = 2 * (bend - problem.action_cost * np.eye(SIZE))
    level = -0.5 * STD**2 * np.trace(curvature, axis1=1, axis2=2) * np.ones((ROWS, 1))
    slope = 2 * (pull @ problem.control - problem.action_cost * mean)
    return Quadratic(mean, slope, curvature[None], level)


def draw(problem: LQG, policy: LinearPolicy, forms: np.ndarray, rng: np.random.Generator) -> Batch:
    episodes = gaussian.sample_episodes(problem, policy, ROWS, rng)
    states, noise = episodes.states[:, :-1], rng.normal(size=(2, *episodes.actions.shape))
    arrays = episodes.actions, episodes.rewards, episodes.values(forms), np.r_[noise, -noise]
    return jax.device_put(Batch(states, *arrays, exact_psi(problem, policy, states)))


def regression(parameters: Array, batch: Batch) -> tuple[Array, Array, Array, Array]:
    """Features, actions, means and TD errors. Q changes as the horizon nears, and so may ψ."""
    errors = ao.gae(batch.rewards, *batch.values, discount=DISCOUNT, gae_lambda=0.0)
    nearness = 0.6 ** jnp.arange(HORIZON)[::-1, None]
    features = jnp.concatenate([batch.states, nearness * batch.states], axis=-1)
    return features, batch.actions, policy_of(parameters, batch).mean, errors


@jax.jit
def cross_fit(parameters: Array, batch: Batch) -> Quadratic:
    return control.fit_quadratic(*regression(parameters, batch))


@jax.jit
def with_fits(parameters: Array, batch: Batch, previous: Batch) -> Batch:
    features, _, mean, _ = regression(parameters, batch)
    earlier = control.QuadraticModel.fit(*regression(parameters, previous)).at(features, mean)
    return batch._replace(fitted=cross_fit(parameters, batch), earlier=earlier)


def dice(parameters: Array, batch: Batch) -> Array:
    log_probs = policy_of(parameters, batch).log_prob(batch.actions)
    return ao.dice(log_probs, batch.rewards, discount=DISCOUNT)


def loaded(
    parameters: Array, batch: Batch, source: Callable[..., ao.ControlVariate] | None, psi: str
) -> Array:
    policy = policy_of(parameters, batch)
    variate = source and source(getattr(batch, psi), batch, policy)
    shared: dict[str, Any] = {"discount": DISCOUNT, "control_variate": variate}
    advantages = ao.gae(batch.rewards, *batch.values, gae_lambda=1.0, **shared)
    return ao.loaded_dice(policy.log_prob(batch.actions), advantages, **shared)


def own_noise(psi: Quadratic, batch: Batch, policy: Gaussian) -> ao.ControlVariate:
    return control.stein(psi, batch.actions, policy)


def fresh_noise(psi: Quadratic, batch: Batch, policy: Gaussian) -> ao.ControlVariate:
    return control.stein(psi, batch.actions, policy, noise=batch.noise)


def exact_mean(psi: Quadratic, batch: Batch, policy: Gaussian) -> ao.ControlVariate:
    return control.closed_form(psi, batch.actions, policy)


def and_future(psi: Quadratic, batch: Batch, policy: Gaussian) -> ao.ControlVariate:
    return control.with_future_baseline(exact_mean(psi, batch, policy), discount=DISCOUNT)


ESTIMATORS: dict[str, variance.Objective] = {
    "DiCE": dice,
    REFERENCE: partial(loaded, source=None, psi="fitted"),
    PUBLISHED: partial(loaded, source=own_noise, psi="fitted"),
    OURS: partial(loaded, source=exact_mean, psi="fitted"),
    f"{OURS}, previous batch": partial(loaded, source=exact_mean, psi="earlier"),
    "The same, with the future baseline": partial(loaded, source=and_future, psi="earlier"),
    "Fresh noise, two ± pairs": partial(loaded, source=fresh_noise, psi="fitted"),
    f"{PUBLISHED}, exact ψ": partial(loaded, source=own_noise, psi="exact"),
    f"{OURS}, exact ψ": partial(loaded, source=exact_mean, psi="exact"),
}
TOWERS = {name: variance.derivatives(objective) for name, objective in ESTIMATORS.items()}


def measure(seed: int, noise: float, critic: str, batches: int) -> dict[str, np.ndarray]:
    """One problem's variances, and how far each mean is from the truth."""
    rng = np.random.default_rng(seed)
    problem, parameters, direction = random_problem(rng, noise)
    policy = linear_policy(parameters)
    forms = gaussian.values(problem, policy)
    if critic == "fitted":
        forms = fitted_values(gaussian.sample_episodes(problem, policy, ROWS, rng))
    found: dict[str, list[np.ndarray]] = {name: [] for name in TOWERS}
    drawn = (draw(problem, policy, forms, rng) for _ in range(batches + 1))
    for previous, current in pairwise(drawn):
        batch = with_fits(parameters, current, previous)
        for name, tower in TOWERS.items():
            found[name].append(np.asarray(tower(parameters, direction, batch)))
    exact = gaussian.return_derivatives(problem, policy, linear_policy(direction), 3)[1:]
    return {name: variance.judge(each, direction, exact) for name, each in found.items()}


def times(seed: int) -> dict[str, np.ndarray]:
    """Seconds for one batch's derivative at each order, and for the fit."""
    rng = np.random.default_rng(seed)
    problem, parameters, direction = random_problem(rng, SETTINGS[0][0])
    policy = linear_policy(parameters)
    batch = draw(problem, policy, gaussian.values(problem, policy), rng)
    batch = batch._replace(fitted=cross_fit(parameters, batch))
    arguments = jax.device_put((parameters, direction, batch))

    def job(function: Callable[..., Array], *given: object) -> timing.Job:
        return lambda: jax.block_until_ready(function(*given))

    names = ("DiCE", REFERENCE, PUBLISHED, OURS)
    jobs = {
        f"{name} {order}": job(variance.derivatives(ESTIMATORS[name], order), *arguments)
        for name in names
        for order in variance.ORDERS
    }
    seconds = timing.interleaved(jobs | {"fit": job(cross_fit, arguments[0], batch)})
    found = {name: np.array([seconds[f"{name} {k}"] for k in variance.ORDERS]) for name in names}
    return found | {f"{name}, with the fit": found[name] + seconds["fit"] for name in names[2:]}


def main() -> None:
    options = variance.parser(__doc__, problems=10, batches=200)
    options.add_argument("--only", choices=["variance", "time"], help="skip the other part")
    settings = variance.parse(options)
    headline = None
    for noise, critic in () if settings.only == "time" else SETTINGS:
        results = [measure(seed, noise, critic, settings.batches) for seed in settings.seeds]
        headline = headline or results
        rows = variance.summary(results, REFERENCE)
        rows[f"{OURS} ÷ {PUBLISHED}"] = variance.summary(results, PUBLISHED)[OURS][:2]
        variance.show(f"Dynamics noise {noise}, {critic} V", variance.SUMMARY, rows)
    if settings.only == "variance":
        return
    seconds, rows = times(settings.seed), {}
    for name, each in seconds.items():
        relative = each / seconds[REFERENCE]
        rows[name] = [variance.by_order(1e3 * each), variance.by_order(relative)]
        if headline:
            ratios = variance.ratios(headline, name.removesuffix(", with the fit"), REFERENCE)
            rows[name].append(variance.by_order(np.median(ratios, axis=0) * relative))
    columns = ["Milliseconds", "Relative time", "Relative variance × time"]
    variance.show("Time, with the first table's variances", columns[: 3 if headline else 2], rows)


if __name__ == "__main__":
    main()
