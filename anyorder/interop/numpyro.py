"""An ELBO for a NumPyro model and guide that is right at every order. See docs/pyro.md."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params
from numpyro import handlers
from numpyro.ops.provenance import eval_provenance

from anyorder.backends import jax as backend
from anyorder.errors import InputError
from anyorder.interop import _elbo, _sites
from anyorder.interop._sites import Run, Site
from anyorder.ir.graph import Graph
from anyorder.protocol import Array
from anyorder.settings import checked_count

_PARTICLES = "anyorder particles"
Values = Mapping[str, Any]
SitesAt = Callable[[Values], list[Site]]
"""Runs the guide and the model with some draws fixed."""


@dataclass(frozen=True)
class ELBO:
    """Call it with a key, the parameters and the model's arguments for an estimate to maximise.

    Attributes:
        particles: How many runs to average. Each is given the others' mean cost as a baseline.
        vectorise: Run them under `jax.vmap`. Python control flow on a draw needs this to be False.
        trust_plates: Take it that each element of a plate reads only its own draws in that plate.
    """

    model: Callable[..., Any]
    guide: Callable[..., Any]
    _: KW_ONLY
    particles: int = 1
    vectorise: bool = True
    trust_plates: bool = True

    def __post_init__(self) -> None:
        checked_count("particles", self.particles)

    def __call__(self, key: Array, params: Values, /, *args: Any, **kwargs: Any) -> Array:
        run = partial(self._run, params, args, kwargs)
        keys = [key] if self.particles == 1 else jax.random.split(key, self.particles)
        if self.particles == 1 or not self.vectorise:
            return _elbo.mean_elbo([run(each) for each in keys], backend)

        def baseline(node: str, cost: Array) -> Array:
            return _elbo.mean_of_others(cost, jax.lax.psum(cost, _PARTICLES), self.particles)

        def particle(key: Array) -> Array:
            one = run(key)
            return _elbo.elbo(one, _elbo.costs(one, backend), baseline, backend)

        return jnp.mean(jax.vmap(particle, axis_name=_PARTICLES)(keys))

    def graph(self, key: Array, params: Values, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph of one run: which draws each part of the ELBO depends on."""
        return self._run(params, args, kwargs, key).graph()

    def _run(self, params: Values, args: Any, kwargs: Any, key: Array) -> Run:
        model_key, guide_key = jax.random.split(key)

        def guide_trace(fixed: Values) -> Values:
            # The seed is innermost, so that fixing some draws leaves the others' keys as they were.
            guide = handlers.substitute(handlers.seed(self.guide, guide_key), {**params, **fixed})
            return handlers.trace(guide).get_trace(*args, **kwargs)

        def sites_of(trace: Values) -> list[Site]:
            model = handlers.replay(handlers.seed(self.model, model_key), trace)
            model_trace = handlers.trace(handlers.substitute(model, params)).get_trace(
                *args, **kwargs
            )
            return self._sites(trace, True, scored) + self._sites(model_trace, False, {})

        trace = guide_trace({})
        draws = {name: m for name, m in _samples(trace).items() if not m["is_observed"]}
        scored = {
            name: jax.lax.stop_gradient(message["value"])
            for name, message in draws.items()
            if not _is_pathwise(name, message["fn"], key)
        }
        if any(jnp.issubdtype(value.dtype, jnp.floating) for value in scored.values()):
            # A second run is the only way to detach a draw inside a scan, before it is carried on.
            trace = guide_trace(scored)
        sites = sites_of(trace)
        _sites.check_match(sites, [n for n, m in draws.items() if m["infer"].get("is_auxiliary")])
        values = {name: message["value"] for name, message in draws.items()}
        return Run(_with_reads(sites, lambda fixed: sites_of(guide_trace(fixed)), values))

    def _sites(self, trace: Values, in_guide: bool, scored: Values) -> list[Site]:
        sites = []
        for name, message in _samples(trace).items():
            fn, value, latent = message["fn"], message["value"], not message["is_observed"]
            cached = [message["intermediates"]] if message["intermediates"] else []
            log_prob, score = fn.log_prob(value, *cached), None
            if name in scored:
                bare = _sites.unmasked(fn)
                score = log_prob if bare is fn else bare.log_prob(value)
            plates = message["cond_indep_stack"] if self.trust_plates else ()
            frames = tuple((frame.name, frame.dim) for frame in plates)
            scale = 1.0 if message["scale"] is None else message["scale"]
            sites.append(Site(name, in_guide, latent, frames, jnp.asarray(log_prob), scale, score))
        return sites


def _samples(trace: Values) -> dict[str, Any]:
    return {name: message for name, message in trace.items() if message["type"] == "sample"}


def _is_pathwise(name: str, fn: Any, key: Array) -> bool:
    """Whether the draw is a function of the parameters that has derivatives of every order."""
    if not fn.has_rsample:
        return False
    if not _draws_gamma(jax.make_jaxpr(lambda key: fn.sample(key))(key).jaxpr):
        return True
    _sites.check_score_can_stand_in(name, fn)
    return False


def _draws_gamma(jaxpr: Any) -> bool:
    return any(
        each.primitive.name == "random_gamma"
        or any(map(_draws_gamma, jaxprs_in_params(each.params)))
        for each in jaxpr.eqns
    )


def _with_reads(sites: list[Site], sites_at: SitesAt, values: Values) -> list[Site]:
    """Find what each site reads by running the programs on abstract draws."""
    names = {_sites.sample_node(name): name for name in values}

    def arrays(**abstract: Array) -> list[Any]:
        found = sites_at({names[node]: value for node, value in abstract.items()})
        return [(site.log_prob, site.scale, site.score) for site in found]

    try:
        provenance = eval_provenance(arrays, **{node: values[n] for node, n in names.items()})
    except (TypeError, IndexError, ValueError):  # they ran on real draws, so they need the values
        _check_pathwise_draws_stay_in_jax(sites, sites_at, values)
        return _reading_all_earlier(sites)
    except NotImplementedError:  # a flow with no inverse can only score its own draws
        return _reading_all_earlier(sites)
    return [
        site._replace(reads=frozenset(names[n] for nodes in jax.tree.leaves(each) for n in nodes))
        for site, each in zip(sites, provenance, strict=True)
    ]


def _check_pathwise_draws_stay_in_jax(sites: list[Site], sites_at: SitesAt, values: Values) -> None:
    pathwise = {
        s.name: values[s.name] for s in sites if s.in_guide and s.latent and s.score is None
    }

    def run(abstract: Values) -> None:
        with jax.ensure_compile_time_eval():  # so that only what they touch is abstract
            sites_at({**values, **abstract})

    try:
        if pathwise:
            jax.eval_shape(run, pathwise)
    except (TypeError, IndexError, ValueError) as error:
        raise InputError(
            f"Python code reads one of the reparameterised draws {sorted(pathwise)}, as with `if`, "
            "and no derivative can follow it there. Set reparametrized_params = [] on its "
            "distribution in the guide."
        ) from error


def _reading_all_earlier(sites: list[Site]) -> list[Site]:
    seen: dict[bool, set[str]] = {True: set(), False: set()}  # by the guide, and by the model
    found = []
    for site in sites:
        found.append(site._replace(branches=frozenset(seen[site.in_guide])))
        if site.latent:
            seen[site.in_guide].add(site.name)
    return found
