"""The cases. Every module here that defines `cases()` is part of the suite.

    from collections.abc import Iterator
    from anyorder import magic_box
    from anyorder.conformance import Case, Comparison, Harness

    def cases() -> Iterator[Case]:
        yield Case("box/is-one", _is_one)
        yield Case("box/under-vmap", _under_vmap, only=("jax",))
        yield Case("mutants/box-without-exp", _without_exp, wrong_from=2)

    def _is_one(harness: Harness) -> Iterator[Comparison]:
        box = lambda t: magic_box(2 * t, backend=harness.backend)
        yield from harness.compare(box, [1, 2, 4, 8])   # entry k is order k; None skips it
        yield Comparison(0, 1.0, harness.host(box(harness.array(3.0))), "elsewhere")

A module is imported, and `cases()` called, whichever frameworks are installed. So import a
framework, and build a problem, inside the check. A check that applies to every backend makes its
arrays with `harness.array`, passes `backend=harness.backend` to the functions, and keeps to the
protocol and the namespace in docs/backends.md. Expected values come from
`anyorder.conformance.oracle` or from a derivation. Pass `staged=True` to `harness.compare` unless
the arrays have the usual shape of a `Batch`, or JAX will spend seconds on compiling.
"""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from anyorder.conformance.case import Case
from anyorder.errors import InputError


@cache
def all_cases() -> tuple[Case, ...]:
    """Every case. The primitives come first, then the other gates, and the mutants last."""
    modules = [import_module(f"{__name__}.{found.name}") for found in iter_modules(__path__)]
    found = [case for module in modules if hasattr(module, "cases") for case in module.cases()]
    if repeated := [name for name, n in Counter(case.id for case in found).items() if n > 1]:
        raise ValueError(f"two cases have the id {repeated[0]}")
    place = {"primitives": -1, "mutants": 1}
    return tuple(sorted(found, key=lambda case: (place.get(case.feature, 0), not case.gate)))


def select_cases(
    patterns: str | Sequence[str] = (), among: Sequence[Case] | None = None
) -> tuple[Case, ...]:
    """The cases named by any pattern: an id, a feature, or a glob such as "layouts/packed*"."""
    among = all_cases() if among is None else among
    chosen = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns or ["*"]:
        named = {
            case.id for case in among if case.feature == pattern or fnmatchcase(case.id, pattern)
        }
        if not named:
            features = ", ".join(sorted({case.feature for case in among}))
            raise InputError(f"no case matches {pattern!r}. The features are {features}.")
        chosen |= named
    return tuple(case for case in among if case.id in chosen)
