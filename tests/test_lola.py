import numpy as np
from numpy.testing import assert_allclose
from scipy.special import expit


def returns(logits):
    """Both agents' discounted returns, summed round by round."""
    first, second = expit(logits.reshape(2, 5))
    moves = np.stack(
        [np.outer([1 - p, p], [1 - q, q]).ravel() for p, q in zip(first, second, strict=True)]
    )
    outcomes = [moves[4]]
    for _ in range(700):
        outcomes.append(0.96 * outcomes[-1] @ moves[:4])
    return np.sum(outcomes, axis=0) @ [[-1, -1], [-3, 0], [0, -3], [-2, -2]]


def slopes(function, at, step):
    moves = step * np.eye(len(at))
    return np.array([function(at + move) - function(at - move) for move in moves]) / (2 * step)


def lola_gradient(logits):
    own = np.repeat(np.eye(2), 5, axis=0)

    def looking_ahead(at):
        steps = 0.3 * slopes(returns, at, 1e-4) * own
        return np.array([returns(at + steps[:, 1 - agent])[agent] for agent in (0, 1)])

    return (slopes(looking_ahead, logits, 1e-3) * own).sum(axis=1)


def test_lola_cooperates_and_its_gradient_is_the_closed_form(quick):
    data = quick("lola")
    assert data["naive"]["final"][0] < -1.95
    assert data["LOLA"]["final"][0] > -1.3
    found = data["gradient"]
    exact = lola_gradient(np.ravel(found["logits"]))
    assert_allclose(found["exact"], exact, rtol=1e-3, atol=1e-4)
    (mean, error), (biased, _) = found["Loaded DiCE"], found["λ = 0"]
    assert (abs(mean - exact) < 4 * np.array(error)).all()
    assert np.linalg.norm(mean - exact) < 0.1 * np.linalg.norm(biased - exact)
