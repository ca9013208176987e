"""From a graph and an estimator to a plan."""

from dataclasses import replace

from anyorder.errors import BiasError, InputError
from anyorder.ir.bootstrap import open_paths
from anyorder.ir.causes import Causes
from anyorder.ir.estimators import DiCE, Estimator
from anyorder.ir.graph import Graph
from anyorder.ir.helpers import Helpers, check_rewards, find_helpers
from anyorder.ir.nodes import Advantage, Baseline, Control, End, Node, Reward, Score, Value
from anyorder.ir.plan import Input, Plan, Role, Stream
from anyorder.ir.streams import build_streams
from anyorder.settings import is_exactly

_ROLES: dict[type[Node], Role] = {
    Score: "log_probs",
    Reward: "rewards",
    Value: "values",
    Advantage: "advantages",
    Baseline: "baseline",
    Control: "control_variate",
}


def plan(graph: Graph, estimator: Estimator, *, allow_bias: bool = False) -> Plan:
    """Work out which log-probs enter which term, and whether the result is unbiased.

    Args:
        allow_bias: Record a critic that is unsafe to bootstrap from, instead of refusing it.

    Raises:
        BiasError: A baseline reads what its Score can cause, or a critic leaves a path open.
        GraphError: The rewards, critics and baselines do not fit together.
    """
    if not isinstance(graph, Graph):
        raise InputError(f"graph must be a Graph, but is {graph!r}")
    if not isinstance(estimator, Estimator):
        raise InputError(
            f"estimator must be settings such as LoadedDiCE(discount=0.99), but is {estimator!r}"
        )
    check_rewards(graph)
    causes = Causes(graph)
    helpers = Helpers() if isinstance(estimator, DiCE) else find_helpers(graph, causes)

    streams, scores = build_streams(graph, causes, helpers, causes.ending)
    with_ends = None
    if not graph.of_kind(End):
        with_ends, scores = build_streams(graph, causes, helpers, causes.every)
        with_ends = None if with_ends == streams else with_ends

    paths = open_paths(graph, causes, streams, every_score=False)
    streams = _with_paths(streams, paths)
    if with_ends is not None:
        paths = {
            value: f"if any Score can end an episode, {path}; or say what ends one with an End node"
            for value, path in open_paths(graph, causes, with_ends, every_score=True).items()
        } | paths
        with_ends = _with_paths(with_ends, paths)

    every_stream = streams + (with_ends or ())
    if paths and not allow_bias and not is_exactly(estimator.gae_lambda, 1):
        path = next(stream.open_path for stream in every_stream if stream.open_path)
        raise BiasError(f"{path}. Otherwise set gae_lambda=1, or accept it with allow_bias=True")

    used = {*causes.names(scores), *graph.of_kind(Reward), *helpers.critics.values()}
    used.update(n for s in every_stream for t in s.terms for n in (t.baseline, t.control) if n)
    bindable = [(name, role) for kind, role in _ROLES.items() for name in graph.of_kind(kind)]
    return Plan(
        estimator,
        tuple(Input(name, role, graph.is_once(name)) for name, role in bindable if name in used),
        streams,
        with_ends,
        allow_bias,
        unused=tuple(name for name, _ in bindable if name not in used),
    )


def _with_paths(streams: tuple[Stream, ...], paths: dict[str, str]) -> tuple[Stream, ...]:
    return tuple(replace(s, open_path=paths[s.value]) if s.value in paths else s for s in streams)
