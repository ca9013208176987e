"""Match the arguments of a compiled objective to its plan's inputs."""

from collections.abc import Mapping
from typing import Any

from anyorder.errors import InputError
from anyorder.ir.plan import Input, Plan
from anyorder.protocol import Array
from anyorder.variate import variate_arrays

_WANTED = {
    "log_probs": "its log-probs",
    "rewards": "its rewards",
    "values": "the pair (values, next_values)",
    "advantages": "its advantages",
    "baseline": "its baseline",
    "control_variate": "a ControlVariate",
}


def value_names(node: str) -> tuple[str, str]:
    """What errors call the two arrays of a Value node."""
    return f"{node}[0]", f"{node}[1]"


def behaviour_name(node: str) -> str:
    """What errors call the behaviour log-probs of a Score node."""
    return f"behaviour_log_probs['{node}']"


class Signature:
    """The arguments that a plan takes."""

    def __init__(self, plan: Plan) -> None:
        # Log-probs go first, because the first array sets the dtype and the device.
        inputs = sorted(plan.inputs, key=lambda each: each.role != "log_probs")
        self.inputs = {each.name: each for each in inputs}
        self.scores = [each.name for each in inputs if each.role == "log_probs"]
        self.has_time = not all(each.once for each in inputs)
        self._off_policy = plan.estimator.off_policy

    def bind(
        self, given: Mapping[str, Any], behaviour: Mapping[str, Array] | None
    ) -> tuple[dict[str, Array], set[str]]:
        """Every array by name, and the names of those that may leave out the time axis."""
        if len(given) != len(self.inputs) or any(given.get(name) is None for name in self.inputs):
            raise InputError(self._mismatch(given))
        self._check_behaviour(behaviour)
        arrays: dict[str, Array] = {}
        per_row: set[str] = set()
        for name, wanted in self.inputs.items():
            parts = _arrays_of(wanted, given[name])
            if behaviour is not None and wanted.role == "log_probs":
                parts[behaviour_name(name)] = behaviour[name]
            if any(part in arrays for part in parts):
                raise InputError(f"The name {name!r} also names a part of another node. Rename it.")
            arrays.update(parts)
            if wanted.once and self.has_time:
                per_row.update(parts)
        return arrays, per_row

    def _mismatch(self, given: Mapping[str, Any]) -> str:
        faults = [
            f"{name} is missing: pass {_WANTED[wanted.role]}."
            for name, wanted in self.inputs.items()
            if given.get(name) is None
        ]
        faults += [f"{name} is not an input." for name in given if name not in self.inputs]
        return f"{' '.join(faults)} This objective takes {', '.join(self.inputs)}."

    def _check_behaviour(self, behaviour: Mapping[str, Array] | None) -> None:
        if not self._off_policy:
            if behaviour is not None:
                raise InputError("behaviour_log_probs needs an estimator with off_policy=True")
        elif not isinstance(behaviour, Mapping) or set(behaviour) != set(self.scores):
            raise InputError(
                "The estimator is off-policy, so behaviour_log_probs must be a dict with an array "
                f"for each Score node, and no other: {', '.join(self.scores)}"
            )


def _arrays_of(wanted: Input, value: Any) -> dict[str, Array]:
    if wanted.role == "control_variate":
        return variate_arrays(wanted.name, value)
    if wanted.role != "values":
        return {wanted.name: value}
    if not isinstance(value, (tuple, list)) or len(value) != 2:
        raise InputError(
            f"{wanted.name} is a Value node, so pass the pair (values, next_values). "
            "next_values[t] is the value of the state that step t led to, before any reset."
        )
    return dict(zip(value_names(wanted.name), value, strict=True))
