"""Lower a plan's streams to the chains of choices that the formula takes."""

from anyorder.advantages import minus_other_rows, td_errors
from anyorder.binding import Signature, behaviour_name, value_names
from anyorder.formula import Chain, Choice, log_ratio
from anyorder.ir.estimators import Estimator
from anyorder.ir.plan import Stream, Term
from anyorder.protocol import Array
from anyorder.steps import Steps, total
from anyorder.variate import action_noise, read_variate


class Lowering:
    """One call's arrays. Streams share what they have in common, such as a game's log-ratios."""

    def __init__(self, steps: Steps, signature: Signature, estimator: Estimator) -> None:
        self._steps, self._signature, self._estimator = steps, signature, estimator
        self._sums: dict[tuple[str, ...], Array] = {}
        self._ratios: dict[tuple[str, ...], Array] = {}

    def chain(self, stream: Stream) -> Chain:
        """The stream's choices with their advantages, its past and its rewards."""
        steps, terms = self._steps, stream.terms
        rewards = steps.adopt(self._sum(stream.rewards), self._counts(stream.rewards[0]))
        advantages = self._advantages(stream, steps.backend.stop_gradient(rewards))
        choices = [self._choice(*pair) for pair in zip(terms, advantages, strict=True)]
        past = total([choice.log_ratio for choice in choices if choice.credit != "now"])
        return Chain(choices, past, rewards)

    def _advantages(self, stream: Stream, rewards: Array) -> list[Array]:
        """For each term, the return that it can cause, less the noise of the actions after it."""
        steps, terms = self._steps, stream.terms
        noises = [self._noise(term) for term in terms]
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

    def _choice(self, term: Term, advantage: Array) -> Choice:
        steps, counts = self._steps, self._counts(term.scores[0])
        if term.baseline is not None:
            advantage = advantage - steps.constant(term.baseline, counts)
        if self._estimator.leave_one_out:
            axes = steps.batch_axes("sample_axis", None)
            advantage = minus_other_rows(steps, steps.only(steps.mask, advantage), axes)
        variate = None if term.control is None else read_variate(steps, term.control, counts)
        return Choice(self._log_ratio(term.scores), advantage, counts, variate, term.credit)

    def _noise(self, term: Term) -> Array | None:
        if term.control is None:
            return None
        steps = self._steps
        noise = action_noise(steps, term.control, self._counts(term.control))
        if self._estimator.off_policy:  # its mean is zero under the policy, not under the sampler
            noise = steps.xp.exp(steps.backend.stop_gradient(self._log_ratio(term.scores))) * noise
        return noise

    def _log_ratio(self, scores: tuple[str, ...]) -> Array:
        if scores not in self._ratios:
            behaviour = None
            if self._estimator.off_policy:
                behaviour = self._sum(tuple(behaviour_name(name) for name in scores))
            keep = self._counts(scores[0])
            self._ratios[scores] = log_ratio(self._steps, self._sum(scores), behaviour, keep)
        return self._ratios[scores]

    def _counts(self, name: str) -> Array | None:
        """The steps on which a node exists: a `once` node belongs to its episode's first."""
        return self._steps.starts() if self._is_once(name) else self._steps.mask

    def _is_once(self, name: str) -> bool:
        return self._signature.has_time and self._signature.inputs[name].once

    def _is_supplied(self, stream: Stream, term: Term) -> bool:
        return stream.advantage is not None and not self._is_once(term.scores[0])

    def _sum(self, names: tuple[str, ...]) -> Array:
        """The named arrays' sum, as given. In a chain of draws, each extends the one before."""
        if names not in self._sums:
            head = self._sums.get(names[:-1])
            rest = names if head is None else names[-1:]
            self._sums[names] = total([head, *(self._steps.as_given(name) for name in rest)])
        return self._sums[names]
