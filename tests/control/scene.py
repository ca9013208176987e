"""A small batch, and every helper as a scalar function of one parameter over it."""

import numpy as np

import anyorder as ao
from anyorder import control

ROWS, TIME, SIZE = 4, 3, 2


def arrays(seed=0):
    """Clean float64 arrays, by name. Every row has a real step."""
    rng = np.random.default_rng(seed)
    steps = (ROWS, TIME)
    vectors = ("mean", "actions", "states", "q", "logits", "old")
    made = {name: rng.normal(size=(*steps, SIZE)) for name in vectors}
    made["std"] = rng.uniform(0.5, 1.5, (*steps, SIZE))
    made["cholesky"] = np.tril(rng.normal(size=(*steps, SIZE, SIZE)), -1)
    made["cholesky"] += made["std"][..., None] * np.eye(SIZE)
    made["advantages"], made["level"] = rng.normal(size=(2, *steps))
    made["choices"] = rng.integers(SIZE, size=steps).astype(float)
    made["draw"] = rng.normal(size=(*steps, SIZE))
    return made


def log_normal(xp, mean, std):
    def inverse(actions, mean, std):
        return (xp.log(actions) - mean) / std

    def log_density(actions, mean, std):
        noise = inverse(actions, mean, std)
        return xp.sum(-0.5 * noise * noise - xp.log(std * actions), axis=-1)

    def forward(noise, mean, std):
        return xp.exp(mean + std * noise)

    return control.Reparameterised((mean, std), forward, inverse, log_density)


class Scene:
    """The methods listed in `HELPERS` each give a scalar that depends on t and on w, ψ's weight."""

    def __init__(self, backend, given, t, w=1.0, mask=None):
        self.x = x = {name: backend.asarray(value) for name, value in given.items()}
        self.xp, self.w, self.mask = backend.xp, w, mask
        self.mean = x["mean"] + t
        self.diagonal = control.Gaussian(self.mean, x["std"] + t * t)
        self.full = control.FullGaussian(self.mean, x["cholesky"] + t * self._lower(backend))
        self.categorical = control.Categorical(x["logits"] + t * self._lower(backend)[0])
        self.own = log_normal(self.xp, self.mean, self.diagonal.std)
        self.positive = self.xp.exp(x["actions"])
        self.quadratic = control.Quadratic(x["old"], x["q"] + w, x["cholesky"] + w, x["level"] + w)

    def _lower(self, backend):
        return self.xp.astype(backend.asarray(np.tri(SIZE)), self.x["mean"].dtype)

    def psi(self, actions):
        return self.xp.sum(self.x["states"] * self.xp.tanh(actions) + self.w * actions, axis=-1)

    def objective(self, policy, actions, variate):
        log_probs = policy.log_prob(actions, mask=self.mask)
        options = {"discount": 0.9, "control_variate": variate, "mask": self.mask}
        return ao.loaded_dice(log_probs, self.x["advantages"], **options)

    def stein(self, policy, actions, **options):
        variate = control.stein(self.psi, actions, policy, mask=self.mask, **options)
        return self.objective(policy, actions, variate)

    def own_noise(self):
        return self.stein(self.diagonal, self.x["actions"])

    def squashed_fresh_noise(self):
        policy = control.Squashed(self.diagonal)
        return self.stein(policy, self.x["actions"], noise=self.x["draw"][None])

    def second_form(self):
        return self.stein(self.full, self.x["actions"], covariance_form="second")

    def reparameterised(self):
        return self.stein(self.own, self.positive)

    def closed_form(self):
        variate = control.closed_form(self.quadratic, self.x["actions"], self.full, mask=self.mask)
        return self.objective(self.full, self.x["actions"], variate)

    def q_prop(self):
        psi = control.linearise(self.psi, self.mean, mask=self.mask)
        variate = control.closed_form(psi, self.x["actions"], self.diagonal, mask=self.mask)
        return self.objective(self.diagonal, self.x["actions"], variate)

    def cross_fitted(self):
        x = self.x
        psi = control.fit_quadratic(
            x["states"], x["actions"], self.mean, x["level"] + self.w, folds=2, mask=self.mask
        )
        variate = control.closed_form(psi, x["actions"], self.diagonal, mask=self.mask)
        return self.objective(self.diagonal, x["actions"], variate)

    def all_actions(self):
        choices, logits = self.x["choices"], self.categorical.logits
        variate = ao.all_actions(
            self.x["q"] + self.w * self._first(), choices, logits, mask=self.mask
        )
        variate = control.with_future_baseline(variate, discount=0.9, mask=self.mask)
        return self.objective(self.categorical, choices, variate)

    def _first(self):
        return self.xp.astype(self.x["q"] > 0, self.x["q"].dtype)

    def proximal(self):
        x, options = self.x, {"mask": self.mask}
        gain = control.clipped_ppo(
            self.diagonal.log_prob(x["actions"], **options),
            x["advantages"],
            behaviour_log_probs=x["level"] - 4,
            control_variate=control.stein(self.psi, x["actions"], self.diagonal, **options),
            normalise=True,
            **options,
        )
        old = control.FullGaussian(x["old"], x["cholesky"])
        return gain - self.xp.sum(control.kl(old, self.full, **options))

    def losses(self):
        x = self.x
        return sum(
            loss(psi, actions, policy, x["advantages"] + self.mean[..., 0], mask=self.mask)
            for loss in (control.fit_q_loss, control.min_var_loss)
            for psi, actions, policy in (
                (self.psi, x["actions"], self.full),
                (self.quadratic, self.mean, self.diagonal),
                (self.psi, self.positive, self.own),
                (x["q"] + self.w * self._first(), x["choices"], self.categorical),
            )
        )


OBJECTIVES = (
    Scene.own_noise,
    Scene.squashed_fresh_noise,
    Scene.second_form,
    Scene.reparameterised,
    Scene.closed_form,
    Scene.q_prop,
    Scene.cross_fitted,
    Scene.all_actions,
    Scene.proximal,
)
HELPERS = (*OBJECTIVES, Scene.losses)


def everything(backend, given, t, w=1.0, mask=None, helpers=HELPERS):
    """The helpers in one sum."""
    scene = Scene(backend, given, t, w, mask)
    return sum(helper(scene) for helper in helpers)
