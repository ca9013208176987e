"""The results of a run: as a table, and as data."""

import math
import platform
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import distributions
from typing import TYPE_CHECKING, Any

import numpy as np

from anyorder.conformance.case import Comparison, Result

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions, RenderResult

REPORT_VERSION = 1
_FAILURES_SHOWN = 10
_PACKAGES = ("anyorder", "autograd", "jax", "numpy", "scipy", "tensorflow", "torch")


@dataclass(frozen=True)
class Report:
    """Every result of one run. Print it for the table and the failures.

    Attributes:
        not_installed: The shipped backends that were left out, when none was asked for.
    """

    results: tuple[Result, ...]
    not_installed: tuple[str, ...] = ()
    device: str | None = None
    seconds: float = 0.0

    @property
    def failures(self) -> tuple[Result, ...]:
        return tuple(result for result in self.results if result.status == "failed")

    @property
    def passed(self) -> bool:
        """Whether nothing failed, and something passed."""
        return not self.failures and any(result.status == "passed" for result in self.results)

    def to_dict(self) -> dict[str, Any]:
        """Data for `json.dumps`. A number that is not finite becomes text."""
        versions = {
            each.name: each.version for name in _PACKAGES for each in distributions(name=name)
        }
        return {
            "report_version": REPORT_VERSION,
            "passed": self.passed,
            "seconds": round(self.seconds, 3),
            "device": self.device,
            "versions": {"python": platform.python_version(), **versions},
            "not_installed": list(self.not_installed),
            "results": [
                {
                    "case": result.case,
                    "backend": result.backend,
                    "status": result.status,
                    "message": result.message,
                    "seconds": round(result.seconds, 3),
                    "comparisons": [_as_dict(each) for each in result.comparisons],
                }
                for result in self.results
            ],
        }

    def __str__(self) -> str:
        from rich.console import Console

        console = Console(width=100, color_system=None)
        with console.capture() as captured:
            console.print(self)
        return captured.get().rstrip()

    def __rich_console__(self, console: "Console", options: "ConsoleOptions") -> "RenderResult":
        from rich.box import SIMPLE_HEAD
        from rich.table import Table
        from rich.text import Text

        backends = list(dict.fromkeys(result.backend for result in self.results))
        table = Table("feature", box=SIMPLE_HEAD, pad_edge=False)
        for backend in backends:
            table.add_column(Text(backend), justify="right", overflow="fold")
        for feature in dict.fromkeys(result.feature for result in self.results):
            row = [result for result in self.results if result.feature == feature]
            cells = [Counter(r.status for r in row if r.backend == name) for name in backends]
            table.add_row(feature, *(Text(*_cell(counts)) for counts in cells))
        yield table
        for failure in self.failures[:_FAILURES_SHOWN]:
            heading = f"FAILED {failure.case} on {failure.backend}"
            yield Text.assemble((heading, "bold red"), f"\n{failure.message}\n")
        if more := self.failures[_FAILURES_SHOWN:]:
            yield Text(f"{len(more)} more failed; the JSON report has them all.")
        if self.not_installed:
            yield Text(f"Not installed, so not run: {', '.join(self.not_installed)}.")
        counts = Counter(result.status for result in self.results)
        summary = ", ".join(f"{count} {status}" for status, count in counts.items())
        style = "bold green" if self.passed else "bold red"
        yield Text(
            f"{'PASS' if self.passed else 'FAIL'}: {summary}, in {self.seconds:.1f} s", style
        )


def _cell(counts: Counter) -> tuple[str, str]:
    """The text and the style of one backend's results on one feature."""
    passed, applicable = counts["passed"], counts.total() - counts["not applicable"]
    if counts["failed"]:
        return f"{passed}/{applicable} FAIL", "bold red"
    if counts["blocked"]:
        return "blocked", "yellow"
    if applicable:
        return f"{passed}/{applicable} ok", "green"
    return "n/a" if counts else "", "dim"


def _as_dict(comparison: Comparison) -> dict[str, Any]:
    return {
        "label": comparison.label,
        "order": comparison.order,
        "expected": _plain(comparison.expected),
        "actual": _plain(comparison.actual),
        "error": _plain(comparison.error),
        "tolerance": comparison.tolerance,
    }


def _plain(numbers: Any) -> Any:
    if np.ndim(numbers):
        return [_plain(each) for each in np.asarray(numbers, float)]
    return float(numbers) if math.isfinite(numbers) else str(float(numbers))
