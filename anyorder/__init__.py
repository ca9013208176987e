"""Derivatives of any order through stochastic computations."""

from anyorder import control, graphs
from anyorder.advantages import discounted_returns, gae, leave_one_out, normalise
from anyorder.compiler import Objective, compile
from anyorder.control import all_actions, gaussian_stein
from anyorder.errors import AnyorderError, BiasError, GraphError, InputError
from anyorder.ir.estimators import LVC, DiCE, DiCEWithBaseline, Estimator, LoadedDiCE, Surrogate
from anyorder.ir.files import dumps, load, loads, save
from anyorder.ir.graph import Graph
from anyorder.ir.nodes import (
    Advantage,
    Baseline,
    Chance,
    Control,
    End,
    Function,
    Reward,
    Score,
    Value,
)
from anyorder.ir.plan import Plan
from anyorder.ir.planner import plan
from anyorder.objectives import dice, loaded_dice, lvc, magic_box, surrogate
from anyorder.protocol import Backend
from anyorder.variate import ControlVariate

__all__ = [
    "LVC",
    "Advantage",
    "AnyorderError",
    "Backend",
    "Baseline",
    "BiasError",
    "Chance",
    "Control",
    "ControlVariate",
    "DiCE",
    "DiCEWithBaseline",
    "End",
    "Estimator",
    "Function",
    "Graph",
    "GraphError",
    "InputError",
    "LoadedDiCE",
    "Objective",
    "Plan",
    "Reward",
    "Score",
    "Surrogate",
    "Value",
    "all_actions",
    "compile",
    "control",
    "dice",
    "discounted_returns",
    "dumps",
    "gae",
    "gaussian_stein",
    "graphs",
    "leave_one_out",
    "load",
    "loaded_dice",
    "loads",
    "lvc",
    "magic_box",
    "normalise",
    "plan",
    "save",
    "surrogate",
]
