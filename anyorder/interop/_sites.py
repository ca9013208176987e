"""One run of a guide and a model, in terms that Pyro and NumPyro share, and its graph."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from anyorder.errors import InputError
from anyorder.ir.graph import Graph
from anyorder.ir.nodes import Chance, Node, Reward, Score
from anyorder.protocol import Array


class Plate(NamedTuple):
    """Two sites share a plate only if they agree on all of this."""

    name: str
    dim: int
    size: int


class Site(NamedTuple):
    """A sample statement.

    Attributes:
        latent: Whether its value is drawn here, or for a model's site, taken from the guide.
        frames: The name and dimension of each vectorised plate around it.
        log_prob: With masks applied, but not yet scaled.
        score: For a draw without pathwise derivatives, the log-prob with no mask or scale.
        reads: The latents that it reads. Within a shared plate, each element reads its own.
        branches: The latents that it may read in any way at all, as through Python control flow.
    """

    name: str
    in_guide: bool
    latent: bool
    frames: tuple[tuple[str, int], ...]
    log_prob: Array
    scale: Any
    score: Array | None = None
    reads: frozenset[str] = frozenset()
    branches: frozenset[str] = frozenset()

    @property
    def cost_node(self) -> str:
        return f"-log q({self.name})" if self.in_guide else f"log p({self.name})"

    def plates(self) -> frozenset[Plate]:
        shape = (self.log_prob if self.score is None else self.score).shape
        return frozenset(
            Plate(name, dim, shape[dim])
            for name, dim in self.frames
            if len(shape) >= -dim and shape[dim] > 1
        )


def sample_node(name: str) -> str:
    return f"sample({name})"


class Run:
    """The guide's sites and then the model's, and which draws can affect which of them."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self.sites = sites
        self.draws = {site.name: site for site in sites if site.in_guide and site.latent}
        self.plates = {name: site.plates() for name, site in self.draws.items()}
        self._position = {name: position for position, name in enumerate(self.draws)}
        self._ancestors = {name: frozenset({name}) for name in self.draws}
        self._mixed: dict[tuple[str, Plate], frozenset[str]] = {}
        # A scan stacks all its steps into one site each, so that its sites read one another.
        self._cyclic = any(self._parents(site, later=True) for site in self.draws.values())
        while self._propagate() and self._cyclic:
            pass

    def graph(self) -> Graph:
        return Graph(self.nodes(self.sites))

    def nodes(self, costs: Iterable[Site]) -> dict[str, Node]:
        """A node for every draw, and a Reward for each of `costs`."""
        nodes: dict[str, Node] = {}
        for name, site in self.draws.items():
            kind = Chance if site.score is None else Score
            nodes[sample_node(name)] = kind(*self._nodes_of(self._parents(site)), once=True)
        for site in costs:
            parents = self._ancestors_of(site) if self._cyclic else _inputs(site)
            nodes[site.cost_node] = Reward(*self._nodes_of(parents), once=True)
        return nodes

    def mixing(self, site: Site, plate: Plate) -> frozenset[str]:
        """The draws in `plate` of which any element can affect any element of `site`."""
        return frozenset(name for name in self._mixed_in(site, plate) if plate in self.plates[name])

    def _propagate(self) -> bool:
        before = dict(self._ancestors), dict(self._mixed)
        for name, site in self.draws.items():
            self._ancestors[name] = self._ancestors_of(site)
            for plate in self.plates[name]:
                self._mixed[name, plate] = self._mixed_in(site, plate)
        return before != (self._ancestors, self._mixed)

    def _ancestors_of(self, site: Site) -> frozenset[str]:
        return _union(self._ancestors[name] for name in _inputs(site))

    def _mixed_in(self, site: Site, plate: Plate) -> frozenset[str]:
        """A path keeps elements apart only for as long as it stays inside the plate."""
        return _union(
            self._mixed.get((name, plate), frozenset())
            if plate in self.plates[name] and name not in site.branches
            else self._ancestors[name]
            for name in _inputs(site)
        )

    def _parents(self, site: Site, later: bool = False) -> list[str]:
        own = self._position[site.name]
        others = _inputs(site) - {site.name}
        return [name for name in others if (self._position[name] > own) == later]

    def _nodes_of(self, names: Iterable[str]) -> Iterator[str]:
        return map(sample_node, sorted(names, key=self._position.__getitem__))


def _inputs(site: Site) -> frozenset[str]:
    return site.reads | site.branches | ({site.name} if site.latent else set())


def _union(sets: Iterable[frozenset[str]]) -> frozenset[str]:
    return frozenset().union(*sets)


def check_match(sites: Sequence[Site], auxiliary: Iterable[str]) -> None:
    """Refuse a model and guide whose log-probs do not add up to an ELBO."""
    drawn = {site.name for site in sites if site.latent and site.in_guide}
    wanted = {site.name for site in sites if site.latent and not site.in_guide}
    if missing := sorted(wanted - drawn):
        raise InputError(
            f"The model samples {missing}, but the guide does not. Sample every latent site in the "
            "guide: nothing is enumerated or drawn from the prior."
        )
    if surplus := sorted(drawn - wanted - set(auxiliary)):
        raise InputError(
            f"The guide samples {surplus}, but the model has no such latent site. "
            'If that is meant, pass infer={"is_auxiliary": True}.'
        )
    if not sites:
        raise InputError("The model and the guide have no sample sites")


def layers(distribution: Any) -> Iterator[Any]:
    """A distribution, the one that it wraps, and so on."""
    while distribution is not None:
        yield distribution
        distribution = getattr(distribution, "base_dist", None)


def unmasked(distribution: Any) -> Any:
    """A mask hides a draw's cost, but the draw is still made, and others can still read it."""
    kind = type(distribution).__name__
    if all(type(layer).__name__ != "MaskedDistribution" for layer in layers(distribution)):
        return distribution
    base = unmasked(distribution.base_dist)
    if kind == "MaskedDistribution":
        return base
    if kind == "Independent":
        return base.to_event(distribution.reinterpreted_batch_ndims)
    if kind == "ExpandedDistribution":
        return base.expand(distribution.batch_shape)
    raise InputError(f"The guide has a mask inside a {kind}. Mask the {kind} instead.")


def check_score_can_stand_in(name: str, distribution: Any) -> None:
    """The score function is biased if the parameters move the edge of the support."""
    if any(type(layer).__name__ == "TransformedDistribution" for layer in layers(distribution)):
        raise InputError(
            f"Guide site {name!r} transforms a sampler that has no second derivative. Sample the "
            "base distribution at an auxiliary site, and the transformed value from a Delta."
        )
