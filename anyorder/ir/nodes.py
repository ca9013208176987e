"""The kinds of node. A node says what it reads, and holds no arithmetic."""

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass, fields
from functools import cached_property
from typing import Any, Self

from anyorder.errors import GraphError
from anyorder.ir.names import Edge, check_text, name_order, parse_edge


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Node:
    """What all kinds share. A parent is "s" for this step's s, or "s[-k]" for k steps before."""

    parents: tuple[str, ...] = ()

    @cached_property
    def edges(self) -> tuple[Edge, ...]:
        """The parents as names and lags, in an order that ignores how they were written."""
        edges = set(map(parse_edge, self.parents))
        return tuple(sorted(edges, key=lambda edge: (edge.lag, name_order(edge.name))))

    @classmethod
    def from_fields(cls, parents: Iterable[str] = (), **options: Any) -> Self:
        """Build a node from its fields by name, as a file or another tool holds them."""
        constructor: Any = cls
        return constructor(*parents, **options)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return self.from_fields(**{"parents": self.parents, **self.options(), **changes})

    def mentions(self) -> tuple[str, ...]:
        """The names in `parents` and `of`."""
        return *(edge.name for edge in self.edges), *_one_or_several(getattr(self, "of", ()))

    def renamed(self, names: Mapping[str, str]) -> Self:
        """A copy that mentions other nodes by their new names."""
        parents = [str(Edge(names.get(name, name), lag)) for name, lag in self.edges]
        if not (of := getattr(self, "of", None)):
            return self.replace(parents=parents)
        of = names.get(of, of) if isinstance(of, str) else [names.get(name, name) for name in of]
        return self.replace(parents=parents, of=of)

    def options(self) -> dict[str, Any]:
        """The fields besides `parents` that differ from their defaults."""
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)[1:]
            if field.default is MISSING or getattr(self, field.name) != field.default
        }

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Node):
            return NotImplemented
        return self._meaning() == other._meaning()

    def __hash__(self) -> int:
        return hash(self._meaning())

    def __repr__(self) -> str:
        options = [f"{name}={value!r}" for name, value in self.options().items()]
        return f"{type(self).__name__}({', '.join([*map(repr, self.parents), *options])})"

    def _meaning(self) -> tuple[Any, ...]:
        return type(self), self.edges, *self.options().items()

    def _fill(self, parents: tuple[str, ...], **options: Any) -> None:
        vars(self).update(parents=parents, **options)
        _ = self.edges  # Parsed now, so that a bad edge is reported where it was written.
        for field in fields(self)[1:]:
            value, what = options[field.name], f"{type(self).__name__}'s {field.name}"
            if field.type is bool:
                if not isinstance(value, bool):
                    raise GraphError(f"{what} must be True or False, but is {value!r}")
            elif value is not field.default:
                for text in value if field.type == tuple[str, ...] else [value]:
                    check_text(what, text)


def _one_or_several(names: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Chance(Node):
    """Random, with a distribution that the parameters do not enter. It needs no log-prob."""

    once: bool = False

    def __init__(self, *parents: str, once: bool = False) -> None:
        self._fill(parents, once=once)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Score(Node):
    """Random, with a distribution that depends on the parameters. It is bound to its log-prob.

    `reparameterised` says that the sample can be written as a differentiable function of noise,
    which a Stein control variate needs. Other nodes still read the sample as a constant.
    """

    once: bool = False
    reparameterised: bool = False

    def __init__(self, *parents: str, once: bool = False, reparameterised: bool = False) -> None:
        self._fill(parents, once=once, reparameterised=reparameterised)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Function(Node):
    """Determined by its parents and the parameters.

    `lossless` says that its parents can be recovered from it, as from a history or a stack.
    """

    once: bool = False
    lossless: bool = False

    def __init__(self, *parents: str, once: bool = False, lossless: bool = False) -> None:
        self._fill(parents, once=once, lossless=lossless)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Reward(Node):
    """A part of the objective, or of one agent's. It may depend on the parameters."""

    once: bool = False
    agent: str | None = None

    def __init__(self, *parents: str, once: bool = False, agent: str | None = None) -> None:
        self._fill(parents, once=once, agent=agent)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class End(Node):
    """Whether the episode ends after this step. With no parents, nothing in the graph ends it."""

    def __init__(self, *parents: str) -> None:
        self._fill(parents)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Value(Node):
    """A critic of the rewards named in `of`, by default every per-step reward."""

    of: tuple[str, ...] = ()

    def __init__(self, *parents: str, of: str | Iterable[str] = ()) -> None:
        self._fill(parents, of=_one_or_several(of))


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Advantage(Node):
    """Supplied advantages of the rewards named in `of`, by default every per-step reward."""

    of: tuple[str, ...] = ()

    def __init__(self, *parents: str, of: str | Iterable[str] = ()) -> None:
        if parents:
            raise GraphError("an Advantage has no parents; name its rewards with `of`")
        self._fill(parents, of=_one_or_several(of))


@dataclass(frozen=True, init=False, repr=False, eq=False, kw_only=True)
class Baseline(Node):
    """Subtracted from the return of the Score named in `of`, in place of the Value."""

    of: str
    agent: str | None = None

    def __init__(self, *parents: str, of: str, agent: str | None = None) -> None:
        self._fill(parents, of=of, agent=agent)


@dataclass(frozen=True, init=False, repr=False, eq=False, kw_only=True)
class Control(Node):
    """A control variate for the Score named in `of`, which it may read.

    `stein` says that its expectation is estimated through the Score's reparameterisation.
    """

    of: str
    stein: bool = False
    agent: str | None = None

    def __init__(
        self, *parents: str, of: str, stein: bool = False, agent: str | None = None
    ) -> None:
        self._fill(parents, of=of, stein=stein, agent=agent)


KINDS: dict[str, type[Node]] = {
    kind.__name__: kind
    for kind in (Chance, Score, Function, Reward, End, Value, Advantage, Baseline, Control)
}

Helper = Value | Advantage | Baseline | Control
"""Nodes that serve the estimator and are no part of the process, so that nothing reads them."""
