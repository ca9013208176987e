"""A Gaussian policy with two hidden layers, as a function of one flat vector per task."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor


class Policy:
    """Parameters are [tasks, size]. Observations and actions are [tasks, ..., features]."""

    def __init__(self, observation_size: int, hidden: int, action_size: int) -> None:
        self.layers = list(pairwise([observation_size, hidden, hidden, action_size]))
        self.sizes = [n for inputs, outputs in self.layers for n in (inputs * outputs, outputs)]
        self.sizes.append(action_size)

    def initial(self, generator: np.random.Generator, output_scale: float) -> np.ndarray:
        """Glorot-uniform weights, zero biases and unit deviations."""
        parts = []
        for inputs, outputs in self.layers:
            limit = math.sqrt(6 / (inputs + outputs))
            parts += [generator.uniform(-limit, limit, inputs * outputs), np.zeros(outputs)]
        parts[-2] *= output_scale
        return np.concatenate([*parts, np.zeros(self.sizes[-1])], dtype=np.float32)

    def act(self, parameters: Tensor, observations: Tensor, noise: Tensor) -> Tensor:
        """Turn standard normal noise into actions."""
        mean, log_deviation = self._gaussian(parameters, observations)
        return mean + log_deviation.exp() * noise

    def log_probs(self, parameters: Tensor, observations: Tensor, actions: Tensor) -> Tensor:
        """logπ(a | s), summed over the action's dimensions."""
        mean, log_deviation = self._gaussian(parameters, observations.flatten(1, -2))
        noise = (actions.flatten(1, -2) - mean) * (-log_deviation).exp()
        constant = (log_deviation + math.log(2 * math.pi) / 2).sum(-1)
        return (-noise.square().sum(-1) / 2 - constant).reshape(actions.shape[:-1])

    def _gaussian(self, parameters: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        *parts, log_deviation = parameters.split(self.sizes, -1)
        for index, shape in enumerate(self.layers):
            weights, biases = parts[2 * index : 2 * index + 2]
            x = torch.baddbmm(biases[:, None], x.relu_() if index else x, weights.view(-1, *shape))
        return x, log_deviation[:, None]
