"""LOLA (Foerster et al. 2018) with Loaded DiCE on the iterated prisoner's dilemma, in TensorFlow.

python examples/lola.py

Each agent ascends its return against where its opponent's next learning step will land. That step
depends on the agent's own policy, so the gradient holds a mixed second derivative.
"""

import argparse
from collections.abc import Callable
from functools import partial

import charts
import experiment
import numpy as np
import tensorflow as tf

import anyorder as ao
from anyorder.backends import tensorflow as backend

DISCOUNT, HORIZON, ROWS, INNER_RATE, OUTER_RATE = 0.96, 150, 128, 0.3, 0.2
CRITIC_ROUNDS, CHECK_ROWS = 1000, 2048
CHECKED = {"Loaded DiCE": 1.0, "λ = 0": 0.0}
# A state is the last joint action, 2·a1 + a2 with 1 for defection, or START.
START = 4
PAYOFFS = tf.constant([[-1.0, -3.0, 0.0, -2.0], [-1.0, 0.0, -3.0, -2.0]])
GAME = ao.compile(ao.graphs.game(2), ao.LoadedDiCE(discount=DISCOUNT, gae_lambda=0.5), backend)

Returns = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""From the logits of defecting, [agents, states], and a seed to the two agents' returns."""


def play(logits: tf.Tensor, seed: tf.Tensor, first: tf.Tensor, rounds: int = HORIZON) -> tf.Tensor:
    """The states of one game from each of the states `first`, [games, rounds + 1]."""
    chances = tf.sigmoid(tf.stop_gradient(logits))

    def step(states: tf.Tensor, uniforms: tf.Tensor) -> tf.Tensor:
        defects = tf.cast(uniforms < tf.gather(chances, states, axis=1), tf.int32)
        return 2 * defects[0] + defects[1]

    later = tf.scan(step, tf.random.stateless_uniform([rounds, 2, first.shape[0]], seed), first)
    return tf.transpose(tf.concat([first[None], later], 0))


def chain_values(moves: tf.Tensor) -> tf.Tensor:
    """Each agent's V, [agents, states], from each state's chances of the four joint actions."""
    system = tf.eye(5) - DISCOUNT * tf.pad(moves, [[0, 0], [0, 1]])
    return tf.transpose(tf.linalg.solve(system, tf.matmul(moves, PAYOFFS, transpose_b=True)))


def fitted_values(logits: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Tabular least-squares TD, from single rounds that start in every state.

    Games between cooperators hardly ever show what follows a defection, which is what deters one.
    """
    reached = play(logits, seed, tf.repeat(tf.range(5), CRITIC_ROUNDS), rounds=1)[:, 1]
    return chain_values(tf.reduce_mean(tf.one_hot(tf.reshape(reached, [5, -1]), 4), 1))


def sampled_returns(
    logits: tf.Tensor, seed: tf.Tensor, rows: int = ROWS, dice_lambda: float = 1.0
) -> tf.Tensor:
    """Estimates that can be differentiated to any order."""
    fitting, playing = tf.unstack(tf.random.split(seed))
    values, states = fitted_values(logits, fitting), play(logits, playing, tf.fill([rows], START))
    before, after = states[:, :-1], states[:, 1:]
    nodes = {}
    for agent, defects in enumerate([after // 2, after % 2]):
        own = tf.linalg.matvec(tf.one_hot(before, 5), logits[agent])
        nodes[f"a{agent + 1}"] = tf.cast(defects, tf.float32) * own - tf.nn.softplus(own)
        nodes[f"r{agent + 1}"] = tf.gather(PAYOFFS[agent], after)
        nodes[f"v{agent + 1}"] = tf.gather(values[agent], before), tf.gather(values[agent], after)
    objectives = GAME(**nodes, dice_lambda=dice_lambda)
    return tf.stack([objectives["1"], objectives["2"]])


def exact_returns(logits: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
    """The closed form, for a game without end."""
    first, second = tf.unstack(tf.sigmoid(tf.stack([-logits, logits], -1)))
    return chain_values(tf.reshape(first[:, :, None] * second[:, None], [5, 4]))[:, START]


def ascent(returns: Returns, logits: tf.Tensor, seed: tf.Tensor, look_ahead: bool) -> tf.Tensor:
    """Each agent's gradient in its own logits. A naive learner does not look ahead."""
    seeds = iter(tf.unstack(tf.random.split(seed, 4)))

    def own_gradient(agent: int, at: tf.Tensor, moved: Callable = tf.identity) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(at)
            value = returns(moved(at), next(seeds))[agent]
        return tape.gradient(value, at) * tf.one_hot(agent, 2)[:, None]

    def after_step(agent: int, at: tf.Tensor) -> tf.Tensor:
        return at + INNER_RATE * own_gradient(agent, at) if look_ahead else at

    return sum(own_gradient(agent, logits, partial(after_step, 1 - agent)) for agent in (0, 1))


def compiled_ascent(returns: Returns, look_ahead: bool) -> Callable[..., tf.Tensor]:
    return tf.function(partial(ascent, returns, look_ahead=look_ahead), jit_compile=True)


def learn(gradient: Callable[..., tf.Tensor], seed: int, updates: int) -> np.ndarray:
    """The agents' mean reward a step, before each update."""
    logits, rewards = tf.zeros([2, 5]), []
    for index in range(updates):
        measuring, learning = tf.unstack(tf.random.split([seed, index]))
        rewards.append(mean_reward(logits, measuring))
        # Not Adam: it blows up the noise in seldom-visited states, until cooperation breaks down.
        logits += OUTER_RATE * gradient(logits, learning)
    return np.array(rewards)


@tf.function(jit_compile=True)
def mean_reward(logits: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    states = play(logits, seed, tf.fill([ROWS], START))
    return tf.reduce_mean(tf.gather(PAYOFFS, states[:, 1:], axis=1))


def check(seed: int, repeats: int) -> dict[str, np.ndarray]:
    """The LOLA gradient at a random policy: exact, and estimated with λ = 1 and with λ = 0.

    The batches are large because a noisy inner step is a slightly different objective.
    """
    logits = tf.random.stateless_normal([2, 5], [seed, -1])
    exact = ascent(exact_returns, logits, [0, 0], look_ahead=True)
    found = {"logits": logits.numpy(), "exact": exact.numpy().ravel()}
    for name, dice_lambda in CHECKED.items():
        returns = partial(sampled_returns, rows=CHECK_ROWS, dice_lambda=dice_lambda)
        gradient = compiled_ascent(returns, look_ahead=True)
        keys = [tf.constant([seed, -2 - k]) for k in range(repeats)]
        estimates = [
            gradient(logits, key) for key in experiment.progress(keys, f"gradient, {name}")
        ]
        found[name] = np.array(charts.mean_and_error(np.reshape(estimates, (repeats, -1))))
    return found


def main(options: argparse.Namespace) -> None:
    plot, [[curves, agreement]] = experiment.figure(1, 2)
    seeds = range(options.seed, options.seed + (options.seeds or (1 if options.quick else 5)))
    data: dict = {"seeds": list(seeds)}
    for place, name in enumerate(["naive", "LOLA"]):
        gradient = compiled_ascent(sampled_returns, look_ahead=name == "LOLA")
        updates = 60 if options.quick else 200
        runs = np.array(
            [learn(gradient, each, updates) for each in experiment.progress(seeds, name)]
        )
        charts.curve(curves, runs, name, f"C{place}")
        data[name] = {"final": charts.last_fifth(runs), "rewards": runs.astype(float).round(3)}
        print(f"{name}: {charts.summary(data[name]['final'], 3)} a step")
    curves.set(title="learning", xlabel="update", ylabel="mean reward a step")
    curves.legend()

    data["gradient"] = found = check(options.seed, 8 if options.quick else 50)
    exact = found["exact"]
    agreement.axline((0, 0), slope=1, color="grey", lw=0.8)
    for place, name in enumerate(CHECKED):
        mean, error = found[name]
        agreement.errorbar(exact, mean, error, fmt=".", color=f"C{2 * place + 1}", label=name)
        off = np.linalg.norm(mean - exact) / np.linalg.norm(exact)
        worst = np.max(abs(mean - exact) / error)
        print(f"LOLA gradient, {name}: {off:.2%} off, and at most {worst:.1f} standard errors")
    agreement.set(title="LOLA gradient", xlabel="closed form", ylabel="estimate")
    agreement.legend()
    experiment.save(options.out, "lola", plot, data)


if __name__ == "__main__":
    parser = experiment.parser(__doc__)
    parser.add_argument("--seeds", type=experiment.at_least(1), help="how many (default: 5)")
    main(parser.parse_args())
