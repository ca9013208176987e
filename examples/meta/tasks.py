"""Families of tasks, each stepping a whole [tasks, episodes] batch at once."""

import warnings
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Protocol

import mujoco
import numpy as np
from mujoco.batch import Batch

from meta.settings import Settings

mujoco.set_mju_user_warning(warnings.warn)  # rather than into a file in the working directory

Generators = Sequence[np.random.Generator]


class Environments(Protocol):
    """Episodes of a fixed length. Arrays have the axes [tasks, episodes, ...]."""

    observation_size: int
    action_size: int

    def __init__(self, settings: Settings, goals: np.ndarray, threads: int) -> None:
        """`goals` is [tasks, 2] and uniform on the unit square. A family scales what it needs."""

    def reset(self, generators: Generators) -> np.ndarray:
        """The first observations, each task's drawn from its own generator."""

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The next observations, and the rewards."""


class Navigation:
    """Move a point from the origin to a hidden goal in [−0.5, 0.5]²."""

    observation_size = action_size = 2

    def __init__(self, settings: Settings, goals: np.ndarray, threads: int) -> None:
        self.goals = goals[:, None] - 0.5
        self.position = np.zeros((len(goals), settings.episodes, 2))

    def reset(self, generators: Generators) -> np.ndarray:
        self.position = np.zeros_like(self.position)
        return self.position

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.position = self.position + actions.clip(-0.1, 0.1)
        return self.position, -np.linalg.norm(self.position - self.goals, axis=-1)


class Robot:
    """One of Gymnasium's MuJoCo models, stepped on MuJoCo's own thread pool."""

    model_file: str
    hidden_positions: int
    control_cost: float
    SUBSTEPS = 5
    RESET_NOISE = 0.1

    def __init__(self, settings: Settings, goals: np.ndarray, threads: int) -> None:
        self.model = _model(self.model_file, settings.euler)
        self.shape = (len(goals), settings.episodes)
        self.goals = goals[:, :1]
        self.batch = Batch(self.model, len(goals) * settings.episodes, threads)

    def reset(self, generators: Generators) -> np.ndarray:
        episodes, nq, nv = self.shape[1], self.model.nq, self.model.nv
        offsets = np.concatenate([each.uniform(-1, 1, (episodes, nq)) for each in generators])
        speeds = np.concatenate([each.standard_normal((episodes, nv)) for each in generators])
        self.batch.reset()
        self.batch.qpos = self.model.qpos0 + self.RESET_NOISE * offsets
        self.batch.qvel = self.RESET_NOISE * speeds
        self.distance()  # a derived field is filled in only once it has been asked for
        self.batch.forward()
        return self.observe()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        actions = actions.clip(-1, 1)
        start = self.distance().copy()
        self.batch.ctrl = actions.reshape(-1, self.model.nu)
        self.batch.step(nstep=self.SUBSTEPS)
        speed = (self.distance() - start) / (self.SUBSTEPS * self.model.opt.timestep)
        cost = self.control_cost * np.square(actions).sum(-1)
        return self.observe(), self.reward(speed.reshape(self.shape)) - cost

    def observe(self) -> np.ndarray:
        parts = self.batch.qpos[:, self.hidden_positions :], self.batch.qvel
        return np.concatenate(parts, -1).reshape(*self.shape, -1)

    def distance(self) -> np.ndarray:
        return self.batch.qpos[:, 0]

    def reward(self, speed: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class CheetahDir(Robot):
    """Run as fast as possible, forwards or backwards."""

    model_file, hidden_positions, control_cost = "half_cheetah.xml", 1, 0.05
    observation_size, action_size = 17, 6

    def reward(self, speed: np.ndarray) -> np.ndarray:
        return np.where(self.goals < 0.5, -speed, speed)


class CheetahVel(CheetahDir):
    """Run at a hidden speed between 0 and 2."""

    def reward(self, speed: np.ndarray) -> np.ndarray:
        return -abs(speed - 2 * self.goals)


class AntVel(Robot):
    """Walk at a hidden speed between 0 and 3, with the torso at a healthy height.

    A fall does not end the episode: most rewards are negative, so the ant would learn to fall.
    """

    model_file, hidden_positions, control_cost = "ant.xml", 2, 0.005
    observation_size, action_size = 27, 8

    def distance(self) -> np.ndarray:
        return self.batch.xpos[:, 1, 0]

    def reward(self, speed: np.ndarray) -> np.ndarray:
        height = self.batch.qpos[:, 2].reshape(self.shape)
        return ((height >= 0.2) & (height <= 1.0)) - abs(speed - 3 * self.goals)


FAMILIES: dict[str, type[Environments]] = {
    family.__name__: family for family in (Navigation, CheetahDir, CheetahVel, AntVel)
}


@cache
def _model(name: str, euler: bool) -> mujoco.MjModel:
    model = mujoco.MjModel.from_xml_path(str(files("gymnasium") / "envs/mujoco/assets" / name))
    if euler:
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
    return model
