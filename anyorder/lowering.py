"""Lower a plan's streams to the chains of choices that the formula takes."""

from collections.abc import Callable

from anyorder.advantages import minus_other_rows, td_errors
from anyorder.binding import Signature, behaviour_name, value_names
from anyorder.formula import Chain, Choice, log_ratio
from anyorder.ir.estimators import Estimator
from anyorder.ir.plan import Stream, Term
from anyorder.protocol import Array
from anyorder.steps import Steps, total
from anyorder.variate import ControlVariate, action_noise, read_variate


class Lowering:
    """One call's arrays. Streams share what they have in common, such as a game's log-ratios."""

    def __init__(self, steps: Steps, signature: Signature, estimator: Estimator) -> None:
        self._steps, self._signature, self._estimator = steps, signature, estimator
        self._sums: dict[tuple[str, ...], Array] = {}

    def chain(self, stream: Stream) -> Chain:
        """The stream's choices with their advantages, its past and its rewards."""
        rewards = self._sum(stream.rewards, self._read)
        variates = [self._variate(term) for term in stream.terms]
        advantages = self._advantages(stream, self._steps.backend.stop_gradient(rewards), variates)
        choices = [
            self._choice(term, advantage, variate)
            for term, advantage, variate in zip(stream.terms, advantages, variates, strict=True)
        ]
        lasting = tuple(
            name for term in stream.terms if term.credit != "now" for name in term.scores
        )
        return Chain(choices, self._sum(lasting, self._log_ratio), rewards)

    def _advantages(
        self, stream: Stream, rewards: Array, variates: list[ControlVariate | None]
    ) -> list[Array]:
        """For each term, the return that it can cause, less the noise of the actions after it."""
        steps, terms = self._steps, stream.terms
        noises = [self._noise(*pair) for pair in zip(terms, variates, strict=True)]
        whole = None
        if any(term.credit != "now" and not self._is_supplied(stream, term) for term in terms):
            whole = self._gae(stream, rewards, total(noises))
        now = total([rewards, *(noises[i] for i, term in enumerate(terms) if term.credit == "now")])
        advantages = []
        for term, noise in zip(terms, noises, strict=True):
            if noise is not None:  # from here on in the chain, this action is no longer ahead
                whole = None if whole is None else whole - noise
                now = now - noise if term.credit == "now" else now
            if self._is_supplied(stream, term):
                advantage = steps.constant(str(stream.advantage))
            elif term.credit == "now":
                advantage = now
            else:
                advantage = whole - rewards if term.credit == "later" else whole
            if stream.value is not None and not term.subtracts_value:
                advantage = advantage + steps.constant(value_names(stream.value)[0])
            advantages.append(advantage)
        return advantages

    def _gae(self, stream: Stream, rewards: Array, noise: Array | None) -> Array:
        steps = self._steps
        errors, rate = rewards, steps.rates["discount"]
        if stream.value is not None:
            errors = td_errors(steps, stream.rewards, *value_names(stream.value))
            rate = rate * steps.rates["gae_lambda"]
        return steps.accumulate(total([errors, noise]), rate, reverse=True)

    def _choice(self, term: Term, advantage: Array, variate: ControlVariate | None) -> Choice:
        steps = self._steps
        if term.baseline is not None:
            advantage = advantage - steps.backend.stop_gradient(self._read(term.baseline))
        if self._estimator.leave_one_out:
            axes = steps.batch_axes("sample_axis", None)
            advantage = minus_other_rows(steps, steps.only(steps.mask, advantage), axes)
        ratio = self._sum(term.scores, self._log_ratio)
        return Choice(ratio, advantage, self._counts(term.scores[0]), variate, term.credit)

    def _variate(self, term: Term) -> ControlVariate | None:
        if term.control is None:
            return None
        return read_variate(self._steps, term.control, self._counts(term.control))

    def _noise(self, term: Term, variate: ControlVariate | None) -> Array | None:
        if variate is None:
            return None
        steps = self._steps
        noise = action_noise(steps, variate)
        if self._estimator.off_policy:  # its mean is zero under the policy, not under the sampler
            ratio = steps.backend.stop_gradient(self._sum(term.scores, self._log_ratio))
            noise = steps.xp.exp(ratio) * noise
        return noise

    def _log_ratio(self, name: str) -> Array:
        behaviour = None
        if self._estimator.off_policy:
            behaviour = self._steps.constant(behaviour_name(name), self._counts(name))
        return log_ratio(self._steps, self._read(name), behaviour)

    def _read(self, name: str) -> Array:
        return self._steps.variable(name, self._counts(name))

    def _counts(self, name: str) -> Array | None:
        """The steps on which a node exists: a `once` node belongs to its episode's first."""
        return self._steps.starts() if self._is_once(name) else self._steps.mask

    def _is_once(self, name: str) -> bool:
        return self._signature.has_time and self._signature.inputs[name].once

    def _is_supplied(self, stream: Stream, term: Term) -> bool:
        return stream.advantage is not None and not self._is_once(term.scores[0])

    def _sum(self, names: tuple[str, ...], read: Callable[[str], Array]) -> Array | None:
        if names not in self._sums:
            parts = [self._sum((name,), read) for name in names] if len(names) != 1 else None
            self._sums[names] = read(names[0]) if parts is None else total(parts)
        return self._sums[names]
