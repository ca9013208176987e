"""Check a backend, or an objective, against exact derivatives. See docs/conformance.md."""

from anyorder.conformance.case import FLOAT32_TOLERANCE, TOLERANCE, Case, Comparison, Result
from anyorder.conformance.cases import all_cases, select_cases
from anyorder.conformance.harness import Harness
from anyorder.conformance.own_objective import check_objective
from anyorder.conformance.pytest_entry import as_pytest
from anyorder.conformance.report import Report
from anyorder.conformance.runner import run, run_case

__all__ = [
    "FLOAT32_TOLERANCE",
    "TOLERANCE",
    "Case",
    "Comparison",
    "Harness",
    "Report",
    "Result",
    "all_cases",
    "as_pytest",
    "check_objective",
    "run",
    "run_case",
    "select_cases",
]
