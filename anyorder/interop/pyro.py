"""An ELBO for a Pyro model and guide that is right at every order. See docs/pyro.md."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pyro
import pyro.distributions as dist
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample

from anyorder.backends import torch as backend
from anyorder.errors import InputError
from anyorder.interop import _elbo, _sites
from anyorder.interop._sites import Plate, Run, Site
from anyorder.interop._torch_reads import Reads
from anyorder.ir.graph import Graph
from anyorder.protocol import Array
from anyorder.settings import checked_count

_PARTICLES = "anyorder particles"
_FIRST_ORDER_SAMPLERS = (
    dist.AVFMultivariateNormal,
    dist.GaussianScaleMixture,
    dist.MixtureOfDiagNormals,
    dist.MixtureOfDiagNormalsSharedCovariance,
    dist.OMTMultivariateNormal,
    dist.Rejector,
)
_BIASED_SAMPLERS = (
    dist.RelaxedBernoulliStraightThrough,
    dist.RelaxedOneHotCategoricalStraightThrough,
)


@dataclass(frozen=True)
class ELBO:
    """Call it with the model's arguments for an estimate to maximise, or to differentiate.

    Attributes:
        particles: How many runs to average. Each is given the others' mean cost as a baseline.
        particle_dim: Run them all at once, in a plate at this dimension, which must be to the left
            of all the model's own. By default they run one after another.
        trust_plates: Take it that each element of a plate reads only its own draws in that plate.
    """

    model: Callable[..., Any]
    guide: Callable[..., Any]
    _: KW_ONLY
    particles: int = 1
    particle_dim: int | None = None
    trust_plates: bool = True

    def __post_init__(self) -> None:
        checked_count("particles", self.particles)
        dim = self.particle_dim
        if dim is not None and not (isinstance(dim, int) and dim < 0):
            raise InputError(f"particle_dim must be a negative integer or None, but is {dim!r}")
        if isinstance(poutine.unwrap(self.guide), Messenger):
            raise InputError("guide is a GuideMessenger, which is not supported. Use AutoNormal.")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Array:
        if self.particle_dim is None or self.particles == 1:
            runs = [self._run(self.model, self.guide, args, kwargs) for _ in range(self.particles)]
            return _elbo.mean_elbo(runs, backend)
        plate = Plate(_PARTICLES, self.particle_dim, self.particles)
        model, guide = (_in_plate(plate, program) for program in (self.model, self.guide))
        run = self._run(model, guide, args, kwargs)
        for site in run.sites:
            _check_particles_stay_apart(site, plate)

        def baseline(node: str, cost: Array) -> Array:
            return _elbo.mean_of_others(cost, cost.sum(plate.dim, keepdim=True), plate.size)

        return _elbo.elbo(run, _elbo.costs(run, backend), baseline, backend) / self.particles

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph of one run: which draws each part of the ELBO depends on."""
        return self._run(self.model, self.guide, args, kwargs).graph()

    def _run(self, model: Any, guide: Any, args: Any, kwargs: Any) -> Run:
        recorder = _Recorder(self.trust_plates)
        with recorder.reads.watching(), recorder:
            trace = poutine.trace(guide).get_trace(*args, **kwargs)
            # The model sees the guide only through the draws that it replays.
            recorder.in_guide, recorder.reads.leaked = False, frozenset()
            poutine.trace(poutine.replay(model, trace=trace)).get_trace(*args, **kwargs)
        _sites.check_match(recorder.sites, recorder.auxiliary)
        run = Run(recorder.sites)
        leaked = {name for site in run.sites for name in site.branches}
        if pathwise := sorted(name for name in leaked if run.draws[name].score is None):
            raise InputError(
                f"Python code reads the reparameterised draws {pathwise}, as with `if` or "
                "`.item()`, and no derivative can follow them there. Call .has_rsample_(False) on "
                "their distributions in the guide."
            )
        return run


class _Recorder(Messenger):
    def __init__(self, trust_plates: bool) -> None:
        super().__init__()
        self.reads, self.in_guide, self._trust_plates = Reads(), True, trust_plates
        self.sites: list[Site] = []
        self.auxiliary: list[str] = []

    def _pyro_sample(self, message: Any) -> None:
        if _has_cost(message):
            self.reads.begin_site()

    def _pyro_post_sample(self, message: Any) -> None:
        if not _has_cost(message):
            return
        name, fn, latent = message["name"], message["fn"], not message["is_observed"]
        if self.in_guide and isinstance(fn, dist.Unit) and not fn.has_rsample:
            raise InputError(
                f"The guide's factor {name!r} needs has_rsample=True. Without it, it stands for "
                "the density of a draw that the trace does not show."
            )
        scored = self.in_guide and latent and not self._is_pathwise(name, fn)
        if scored:
            # A copy, so that a transform's cache cannot stand in for its inverse.
            message["value"] = message["value"].detach().clone()
        arguments = message["value"], *message["args"]
        log_prob, score = fn.log_prob(*arguments, **message["kwargs"]), None
        if scored:
            bare = _sites.unmasked(fn)
            score = log_prob if bare is fn else bare.log_prob(*arguments, **message["kwargs"])
        log_prob = scale_and_mask(log_prob, mask=message["mask"])
        reads = self.reads.end_site(log_prob, message["value"], message["scale"])
        frames = tuple(
            (frame.name, frame.dim)
            for frame in message["cond_indep_stack"]
            if frame.vectorized and (self._trust_plates or frame.name == _PARTICLES)
        )
        site = Site(name, self.in_guide, latent, frames, log_prob, message["scale"], score, reads)
        self.sites.append(site._replace(branches=self.reads.leaked))
        if self.in_guide and latent:
            self.reads.name(message["value"], name)
            if message["infer"].get("is_auxiliary"):
                self.auxiliary.append(name)

    def _is_pathwise(self, name: str, fn: Any) -> bool:
        """Whether the draw is a function of the parameters that has derivatives of every order."""
        if not fn.has_rsample:
            return False
        layers = list(_sites.layers(fn))
        if any(isinstance(layer, _BIASED_SAMPLERS) for layer in layers):
            raise InputError(
                f"Guide site {name!r} is straight-through, which is biased at every order. "
                "Use the discrete distribution itself."
            )
        if self.reads.drew_gamma or any(isinstance(x, _FIRST_ORDER_SAMPLERS) for x in layers):
            _sites.check_score_can_stand_in(name, fn)
            return False
        return True


def _has_cost(message: Any) -> bool:
    return not site_is_subsample(message) and not message["infer"].get("_deterministic")


def _in_plate(plate: Plate, program: Callable[..., Any]) -> Callable[..., Any]:
    def plated(*args: Any, **kwargs: Any) -> Any:
        with pyro.plate(plate.name, plate.size, dim=plate.dim):
            return program(*args, **kwargs)

    return plated


def _check_particles_stay_apart(site: Site, plate: Plate) -> None:
    if site.branches:
        raise InputError(
            f"Python code reads the values of {sorted(site.branches)}, so the particles cannot run "
            "together. Leave particle_dim unset."
        )
    if plate not in site.plates() or site.log_prob.ndim > -plate.dim:
        raise InputError(
            f"particle_dim is {plate.dim}, but the log-prob of {site.name!r} has shape "
            f"{list(site.log_prob.shape)}. The particles must be its first axis."
        )
