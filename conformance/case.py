"""A case, what it compares, and its result. `anyorder.conformance.cases` says how to add one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from anyorder.protocol import Backend

if TYPE_CHECKING:
    from anyorder.conformance.harness import Harness

TOLERANCE = 1e-9
FLOAT32_TOLERANCE = 1e-4
CLEARLY_WRONG = 1e-3
"""How far off a mutant must be, so that rounding alone never counts as catching it."""

Status = Literal["passed", "failed", "blocked", "not applicable"]


@dataclass(frozen=True, eq=False)
class Comparison:
    """A derivative of one order, or at order 0 a value. Both sides are numbers or NumPy arrays.

    Attributes:
        floor: The error is relative to the largest expected entry, or to this if it is larger.
    """

    order: int
    expected: Any
    actual: Any
    label: str = ""
    tolerance: float = TOLERANCE
    floor: float = 1e-4

    @property
    def error(self) -> float:
        """The relative error. It is infinite for a wrong shape, a NaN or an infinity."""
        expected, actual = np.asarray(self.expected, float), np.asarray(self.actual, float)
        if expected.shape != actual.shape or not np.isfinite([expected, actual]).all():
            return float("inf")
        scale = np.abs(expected).max(initial=self.floor)
        return float(np.abs(actual - expected).max(initial=0.0) / scale)

    @property
    def agrees(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        expected, actual = (_shown(side) for side in (self.expected, self.actual))
        return (
            f"{self.label + ', ' if self.label else ''}order {self.order}: expected {expected}, "
            f"actual {actual} (relative error {self.error:.1e}, tolerance {self.tolerance:.0e})"
        )


def _shown(side: Any) -> str:
    if np.ndim(side) == 0:
        return repr(float(side))
    return np.array2string(np.asarray(side, float), precision=12, threshold=16, edgeitems=2)


Check = Callable[["Harness"], Iterable[Comparison]]


@dataclass(frozen=True)
class Case:
    """One check of one backend.

    Attributes:
        id: "feature/name", which never changes. The feature is a row of the table.
        check: Gives the comparisons. An exception fails the case, and so does giving none.
        only: The backends that it applies to, by name; by default all, a third party's too.
        wrong_from: Makes it a mutant, which passes if it is exact below this order and clearly
            wrong at it.
        gate: Everything else relies on it, so it runs first and its failure blocks the rest.
        reverse_mode: It takes the gradient in a large array, so it does not apply to a backend
            that sets `forward_mode_only`.
    """

    id: str
    check: Check
    only: tuple[str, ...] | None = None
    wrong_from: int | None = None
    gate: bool = False
    reverse_mode: bool = False

    @property
    def feature(self) -> str:
        return self.id.partition("/")[0]

    def applies_to(self, backend: Backend) -> bool:
        if self.reverse_mode and getattr(backend, "forward_mode_only", False):
            return False
        return self.only is None or backend.name in self.only

    def is_blocked_by(self, gate: "Case") -> bool:
        """The gates of one feature do not rely on each other, so they all get to report."""
        return not (self.gate and self.feature == gate.feature)

    def fault(self, comparisons: Iterable[Comparison]) -> str | None:
        """Why these comparisons fail the case, or None if they pass it."""
        by_order = sorted(comparisons, key=lambda each: each.order)
        if not by_order:
            return "the case compared nothing"
        for each in by_order:
            if not each.agrees and (self.wrong_from is None or each.order < self.wrong_from):
                return str(each)
        if self.wrong_from is None or any(
            each.order == self.wrong_from and CLEARLY_WRONG < each.error < float("inf")
            for each in by_order
        ):
            return None
        return f"the mutant was not seen to be wrong at order {self.wrong_from}"


@dataclass(frozen=True)
class Result:
    """How one case went on one backend. `message` says why it failed or was blocked."""

    case: str
    backend: str
    status: Status
    message: str = ""
    comparisons: tuple[Comparison, ...] = ()
    seconds: float = 0.0

    @property
    def feature(self) -> str:
        return self.case.partition("/")[0]

    @property
    def wrong_from(self) -> int | None:
        """The lowest order at which a comparison disagreed, if any did."""
        return min((each.order for each in self.comparisons if not each.agrees), default=None)
