"""Models and guides of one parameter, each written once for Pyro and NumPyro.

`p` is the library: its `sample`, `plate`, `dist`, `scale` and `mask`, and `array` to make one of
its arrays. `bits` is the most coin flips that the guide makes, so that they can be enumerated.
"""

from collections.abc import Callable
from typing import NamedTuple


class Program(NamedTuple):
    model: Callable
    guide: Callable
    bits: int


def flip(p, name, logits, **options):
    return p.sample(name, p.dist.Bernoulli(logits=p.array(logits)), **options)


def observe(p, name, mean, data):
    p.sample(name, p.dist.Normal(p.array(mean), 1.0), obs=p.array(data))


def chain_model(p, theta):
    z = 0.0
    for t, datum in enumerate([0.5, -1.0, 2.0]):
        z = flip(p, f"z{t}", 0.3 * theta + z)
        observe(p, f"x{t}", theta * z, datum)


def chain_guide(p, theta):
    z = 0.0
    for t in range(3):
        z = flip(p, f"z{t}", theta**2 - (1 + theta) * z)


def nested_model(p, theta):
    g = flip(p, "g", 0.2)
    outer, inner = p.plate("outer", 2, dim=-2), p.plate("inner", 2, dim=-1)
    with outer:
        y = flip(p, "y", g - theta)
        with inner:
            observe(p, "x", theta * y + g, [[0.5, 1.5], [-1.0, 0.0]])
    with inner:
        z = flip(p, "z", theta)
        with outer:
            observe(p, "crossed", theta * y * z, [[1.0, 2.0], [-2.0, 0.3]])


def nested_guide(p, theta):
    g = flip(p, "g", theta)
    with p.plate("outer", 2, dim=-2):
        flip(p, "y", theta * p.array([[1.0], [-2.0]]) + g)
    with p.plate("inner", 2, dim=-1):
        flip(p, "z", theta**2 * p.array([0.5, 1.0]))


def mixed_model(p, theta):
    mean = p.sample("mean", p.dist.Normal(p.array(0.0), 1.0))
    with p.plate("data", 2):
        z = flip(p, "z", mean)
        w = p.sample("w", p.dist.Normal(mean * z, 1.0))
        observe(p, "x", w**2, [1.0, -0.5])


def mixed_guide(p, theta):
    mean = p.sample("mean", p.dist.Normal(theta, 1 + theta**2))
    with p.plate("data", 2):
        z = flip(p, "z", mean * p.array([1.0, -1.0]))
        p.sample("w", p.dist.Normal(theta * z, 0.5))


def subsampled_model(p, theta):
    with p.plate("data", 3, subsample_size=2) as rows, p.scale(scale=0.5):
        z = flip(p, "z", -theta)
        with p.scale(scale=p.array([1.0, 3.0])):
            observe(p, "x", theta * z, p.array([0.5, -1.0, 2.0])[rows])


def subsampled_guide(p, theta):
    with p.plate("data", 3, subsample_size=2) as rows, p.scale(scale=0.5):
        flip(p, "z", theta * p.array([1.0, 2.0, -1.0])[rows])


def masked_model(p, theta):
    with p.plate("data", 2):
        with p.mask(mask=p.array([1.0, 0.0]) > 0):
            z = flip(p, "z", 0.3)
        pair = p.sample("pair", p.dist.Bernoulli(logits=p.array([[0.1], [0.4]])).to_event(1))
        observe(p, "x", theta * z + pair[..., 0], [0.5, 2.0])  # reads the masked draws too


def masked_guide(p, theta):
    keep = p.array([1.0, 0.0]) > 0
    with p.plate("data", 2):
        with p.mask(mask=keep):
            flip(p, "z", theta)
        coins = p.dist.Bernoulli(logits=theta * p.array([[1.0], [2.0]]))
        p.sample("pair", coins.mask(~keep[:, None]).to_event(1))


def pooled_model(p, theta):
    data = p.plate("data", 2)
    with data:
        z = flip(p, "z", 0.1)
    g = flip(p, "g", 0.0)
    with data:
        observe(p, "x", 2 * g * z + theta, [0.5, 2.0])


def pooled_guide(p, theta):
    """Every element of z reaches every element of x, by way of g."""
    with p.plate("data", 2):
        z = flip(p, "z", theta * p.array([1.0, -1.0]))
    flip(p, "g", 2 * z.sum() - theta)


def branching_model(p, theta):
    mean = theta + flip(p, "b", 0.5) if flip(p, "a", 0.2) else -theta
    observe(p, "x", mean, 1.0)


def branching_guide(p, theta):
    if flip(p, "a", theta):
        flip(p, "b", theta**2)


def unruly_model(p, theta):
    """Breaks its plate's promise, since each x reads the other element's z."""
    with p.plate("data", 2):
        z = flip(p, "z", 0.1)
        observe(p, "x", 2 * (z.sum() - z), [0.5, 2.0])


def unruly_guide(p, theta):
    with p.plate("data", 2):
        flip(p, "z", theta * p.array([1.0, -2.0]))


PROGRAMS = {
    "chain": Program(chain_model, chain_guide, 3),
    "nested": Program(nested_model, nested_guide, 5),
    "mixed": Program(mixed_model, mixed_guide, 2),
    "subsampled": Program(subsampled_model, subsampled_guide, 2),
    "masked": Program(masked_model, masked_guide, 4),
    "pooled": Program(pooled_model, pooled_guide, 3),
    "branching": Program(branching_model, branching_guide, 2),
}
UNRULY = Program(unruly_model, unruly_guide, 2)
THETA = 0.4
NOISE = 0.7
"""Every Normal draw uses this noise. An estimator that is exact given the noise is exact."""
SUBSAMPLE = [2, 0]


def innermost(distribution):
    while hasattr(distribution, "base_dist"):
        distribution = distribution.base_dist
    return distribution


def parents(graph):
    return {name: {edge.name for edge in node.edges} for name, node in graph.items()}
