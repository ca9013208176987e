"""From a graph and an estimator to a plan."""

from dataclasses import replace
from itertools import count

from anyorder.errors import BiasError
from anyorder.ir.bootstrap import Bootstrap
from anyorder.ir.causes import Causes
from anyorder.ir.estimators import DiCE, Estimator, check_estimator
from anyorder.ir.graph import Graph, check_graph
from anyorder.ir.helpers import Helpers, check_rewards, find_helpers
from anyorder.ir.nodes import Advantage, Baseline, Control, End, Node, Reward, Score, Value
from anyorder.ir.plan import Input, Plan, Role, Stream
from anyorder.ir.streams import build_streams
from anyorder.settings import is_exactly

Streams = tuple[Stream, ...]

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
    check_graph(graph)
    check_estimator(estimator)
    check_rewards(graph)
    causes = Causes(graph)
    helpers = Helpers() if isinstance(estimator, DiCE) else find_helpers(graph, causes)

    streams, scores = build_streams(graph, causes, helpers, causes.ending)
    paths = _open_paths(graph, causes, streams)
    streams, with_ends = _marked(streams, paths), None
    if not graph.of_kind(End):
        with_ends, scores = build_streams(graph, causes, helpers, causes.every)
        with_ends = _marked(with_ends, _open_paths_if_any_score_ends(graph, with_ends) | paths)
        with_ends = None if with_ends == streams else with_ends

    every_stream = streams + (with_ends or ())
    path = next((stream.open_path for stream in every_stream if stream.open_path), None)
    if path and not allow_bias and not is_exactly(estimator.gae_lambda, 1):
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


def _open_paths(graph: Graph, causes: Causes, streams: Streams) -> dict[str, str]:
    has_critic = any(stream.value for stream in streams)
    return Bootstrap(graph, causes, streams).open_paths() if has_critic else {}


class _Extended(Graph):
    """A checked graph plus a node of the planner's own, which must not count against its limits."""

    def _check(self) -> None:
        pass


def _open_paths_if_any_score_ends(graph: Graph, streams: Streams) -> dict[str, str]:
    if not any(stream.value for stream in streams):
        return {}
    name = next(name for n in count() if (name := "end" + "_" * n) not in graph)
    ended = _Extended({**graph, name: End(*graph.of_kind(Score))})
    return {
        value: f"with no End node to say which Scores can end an episode (End() if none), {path}"
        for value, path in _open_paths(ended, Causes(ended), streams).items()
    }


def _marked(streams: Streams, paths: dict[str, str]) -> Streams:
    return tuple(replace(s, open_path=paths[s.value]) if s.value in paths else s for s in streams)
