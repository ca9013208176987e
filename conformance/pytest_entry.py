"""The suite as a test function, for another project's pytest."""

from collections.abc import Callable, Sequence

from anyorder.conformance.case import Case
from anyorder.conformance.cases import select_cases
from anyorder.conformance.frameworks import load_backend
from anyorder.conformance.runner import run_case
from anyorder.protocol import Backend


def as_pytest(
    backend: str | Backend, *, cases: str | Sequence[str] = (), device: str | None = None
) -> Callable[[Case], None]:
    """A test with one item for each case that applies. Give it a name that pytest collects:

    test_conformance = as_pytest(my_backend)
    """
    import pytest

    loaded, failed_gates = load_backend(backend), list[Case]()
    chosen = [case for case in select_cases(cases) if case.applies_to(loaded)]

    @pytest.mark.parametrize("case", chosen, ids=[case.id for case in chosen])
    def test(case: Case) -> None:
        if failed_gates and case.is_blocked_by(failed_gates[0]):
            pytest.skip(f"{failed_gates[0].id} failed")
        result = run_case(case, loaded, device)
        if result.status == "failed":
            if case.gate:
                failed_gates.append(case)
            pytest.fail(result.message, pytrace=False)

    return test
