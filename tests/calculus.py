"""Small tools for tests that run on every backend."""

import numpy as np


def derivatives(backend, function, at, orders=3, dtype=np.float64):
    """Orders 1 to `orders` of a scalar function of a scalar."""
    found = []
    for _ in range(orders):
        function = backend.gradient(function)
        found.append(float(host(backend, function(backend.asarray(np.array(at, dtype))))))
    return found


def host(backend, x):
    return np.asarray(backend.stop_gradient(x))


def bernoulli_log_probs(backend, logit, actions):
    xp = backend.xp
    return logit * backend.asarray(np.asarray(actions, float)) - xp.log1p(xp.exp(logit))
