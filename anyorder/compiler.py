"""Compile a graph to an objective: a function of its nodes' arrays."""

from collections.abc import Mapping
from typing import Any

from anyorder.binding import Signature
from anyorder.errors import BiasError, InputError
from anyorder.formula import Chain, Options, objective_per_step
from anyorder.ir.estimators import RATES, Estimator, Surrogate
from anyorder.ir.graph import Graph
from anyorder.ir.plan import Plan, Stream
from anyorder.ir.planner import plan
from anyorder.lowering import Lowering
from anyorder.protocol import AllSum, Array, Backend
from anyorder.settings import Rate, is_exactly
from anyorder.steps import Reduce, Steps


def compile(
    graph: Graph, estimator: Estimator, backend: Backend, *, allow_bias: bool = False
) -> "Objective":
    """Plan `graph` for `estimator`, and return the objective to maximise.

    Args:
        graph: What depends on what, in one timestep.
        estimator: Such as `LoadedDiCE(discount=0.99)`.
        backend: A module of `anyorder.backends`, or any object that meets the protocol.
        allow_bias: Accept a critic that reads too little to bootstrap from. The plan records it.
    """
    return Objective(plan(graph, estimator, allow_bias=allow_bias), backend)


class Objective:
    """A plan bound to a backend. `print(objective.plan)` says what it takes and computes."""

    def __init__(self, plan: Plan, backend: Backend) -> None:
        if not isinstance(backend, Backend):
            raise InputError(
                f"backend must meet the Backend protocol, but is {backend!r}. Import one, as in "
                "`from anyorder.backends import torch as backend`."
            )
        self.plan, self.backend = plan, backend
        self._signature = Signature(plan)
        self._rates = {name: getattr(plan.estimator, name) for name in RATES}
        self._settable = [name for name in RATES if name in vars(plan.estimator)]

    def __call__(
        self,
        /,
        *,
        terminated: Array | None = None,
        truncated: Array | None = None,
        mask: Array | None = None,
        time_axis: int | None = -1,
        reduce: Reduce = "mean",
        behaviour_log_probs: Mapping[str, Array] | None = None,
        discount: Rate | None = None,
        gae_lambda: Rate | None = None,
        dice_lambda: Rate | None = None,
        all_sum: AllSum | None = None,
        **nodes: Any,
    ) -> Any:
        """The objective, whose value is the discounted return; or a dict of them by agent.

        Args:
            nodes: By node name: log-probs for a Score, an array for a Reward, Advantage or
                Baseline, (values, next_values) for a Value, and a ControlVariate for a Control.
                A `once` node's arrays have no time axis, or are read at each episode's first step.
            behaviour_log_probs: By Score node, for an estimator with `off_policy=True`.
            discount, gae_lambda, dice_lambda: Replace the estimator's for this call. They may be
                traced, and differentiated with respect to.

        The other arguments are as in `loaded_dice`.
        """
        signature, estimator = self._signature, self.plan.estimator
        arrays, per_row = signature.bind(nodes, behaviour_log_probs)
        rates = self._rates_with(discount=discount, gae_lambda=gae_lambda, dice_lambda=dice_lambda)
        time_axis = time_axis if signature.has_time else None
        steps = Steps(arrays, terminated, truncated, mask, time_axis, self.backend, rates, per_row)
        can_end = terminated is not None or truncated is not None or mask is not None
        lowering = Lowering(steps, signature, estimator)
        chains: dict[str | None, list[Chain]] = {}
        for stream in self._streams(can_end and time_axis is not None, steps.rates["gae_lambda"]):
            chains.setdefault(stream.agent, []).append(lowering.chain(stream))
        options = Options(
            steps.rates["discount"] if estimator.discount_steps else 1.0,
            steps.rates["dice_lambda"],
            estimator.off_policy,
            estimator.normalise,
            first_order=isinstance(estimator, Surrogate),
        )
        objectives = {
            agent: steps.reduce(objective_per_step(steps, own, options, all_sum), reduce, all_sum)
            for agent, own in chains.items()
        }
        return objectives.get(None, objectives)

    def __repr__(self) -> str:
        inputs = ", ".join(self._signature.inputs)
        return f"<Objective({inputs}) of {self.plan.estimator} on {self.backend.name}>"

    def _rates_with(self, **given: Rate | None) -> dict[str, Rate]:
        rates = dict(self._rates)
        for name, rate in given.items():
            if rate is None:
                continue
            if name not in self._settable:
                kind = type(self.plan.estimator).__name__
                raise InputError(f"{kind} fixes {name} at {rates[name]}. Use LoadedDiCE to set it.")
            rates[name] = rate
        return rates

    def _streams(self, can_end: bool, gae_lambda: Rate) -> tuple[Stream, ...]:
        streams = (self.plan.streams_with_ends if can_end else None) or self.plan.streams
        if not self.plan.allow_bias and not is_exactly(gae_lambda, 1):
            for stream in streams:
                if stream.open_path is not None:
                    raise BiasError(f"gae_lambda may be below 1 in this call. {stream.open_path}")
        return streams
