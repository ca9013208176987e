"""Truncated power series in one variable t. Entry k of the first axis is the coefficient of t^k."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import factorial


def line(start: ArrayLike, slope: ArrayLike, orders: int) -> np.ndarray:
    """start + slope·t."""
    series = np.zeros((orders + 1, *np.shape(start)))
    series[0], series[1:2] = start, slope
    return series


def constant(value: ArrayLike, orders: int) -> np.ndarray:
    """A series that does not depend on t."""
    return line(value, 0.0, orders)


def multiply(a: np.ndarray, b: np.ndarray, product: Callable = np.multiply) -> np.ndarray:
    """a·b, where `product` multiplies two coefficients: elementwise, or such as `np.matmul`."""
    return np.array([sum(product(a[j], b[k - j]) for j in range(k + 1)) for k in range(len(a))])


def exp(a: np.ndarray) -> np.ndarray:
    """From y′ = a′·y."""
    y = [np.exp(a[0])]
    for k in range(1, len(a)):
        y.append(sum(j * a[j] * y[k - j] for j in range(1, k + 1)) / k)
    return np.array(y)


def log(a: np.ndarray) -> np.ndarray:
    """From a·y′ = a′."""
    y = [np.log(a[0])]
    for k in range(1, len(a)):
        y.append((a[k] - sum(j * y[j] * a[k - j] for j in range(1, k)) / k) / a[0])
    return np.array(y)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Over the last axis."""
    shifted = logits.copy()
    shifted[0] -= logits[0].max(axis=-1, keepdims=True)
    return shifted - log(exp(shifted).sum(axis=-1, keepdims=True))


def derivatives(a: np.ndarray) -> np.ndarray:
    """Entry k is the k-th derivative at t = 0."""
    return (a.T * factorial(np.arange(len(a)))).T


def hessian_from(second_derivative: Callable[[np.ndarray], float], shape: tuple) -> np.ndarray:
    """The matrix of mixed derivatives, given the second derivative along any direction."""
    size = int(np.prod(shape))
    basis = np.eye(size).reshape(size, *shape)
    hessian = np.diag([second_derivative(direction) for direction in basis])
    for i, j in combinations(range(size), 2):
        both = second_derivative(basis[i] + basis[j])
        hessian[i, j] = hessian[j, i] = (both - hessian[i, i] - hessian[j, j]) / 2
    return hessian.reshape(*shape, *shape)
