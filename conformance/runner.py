"""Run cases on backends, in this process or in one process for each backend."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from typing import Any

from anyorder.conformance.case import Case, Result
from anyorder.conformance.cases import all_cases, select_cases
from anyorder.conformance.frameworks import SHIPPED, harness_for, is_installed, load_backend
from anyorder.conformance.report import Report
from anyorder.errors import InputError
from anyorder.protocol import Backend
from anyorder.settings import checked_count

Progress = Callable[[Result], None]


def run(
    *backends: str | Backend,
    cases: str | Sequence[str] = (),
    device: str | None = None,
    jobs: int = 1,
    progress: Progress | None = None,
) -> Report:
    """Run the suite, and return a report whose `passed` says whether everything did.

    Args:
        backends: Shipped names, "module:object" paths or backends. By default, those installed.
        cases: Ids, features or globs. By default, all.
        device: Such as "cpu", "gpu" or "cuda:1". By default, each framework's own choice.
        jobs: How many backends run at once. Above 1 each gets a process, so give them by name.
        progress: Called with each result as it comes.
    """
    checked_count("jobs", jobs)
    if jobs > 1 and not all(isinstance(backend, str) for backend in backends):
        raise InputError('with jobs above 1, give each backend by name or as "module:object"')
    absent = () if backends else tuple(name for name in SHIPPED if not is_installed(name))
    wanted = backends or [name for name in SHIPPED if name not in absent]
    named = {each if isinstance(each, str) else load_backend(each).name: each for each in wanted}
    chosen, start = select_cases(cases), time.perf_counter()

    def results_of(name: str, call: Callable[..., Any]) -> list[Result]:
        results = []
        for result in _results(name, named[name], chosen, device, call):
            results.append(result)
            if progress is not None:
                progress(result)
        return results

    def in_own_process(name: str) -> list[Result]:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return results_of(name, lambda *task: process.submit(*task).result())

    if jobs == 1 or len(named) == 1:
        done = {name: results_of(name, lambda task, *args: task(*args)) for name in named}
    else:
        slowest_first = sorted(named, key=lambda name: name not in ("jax", "tensorflow"))
        with ThreadPoolExecutor(jobs) as threads:
            done = dict(zip(slowest_first, threads.map(in_own_process, slowest_first), strict=True))
    results = tuple(result for name in named for result in done[name])
    return Report(results, absent, device, time.perf_counter() - start)


def run_case(case: Case, backend: str | Backend, device: str | None = None) -> Result:
    """Run one case, whether or not it is in the suite."""
    backend = load_backend(backend)
    if not case.applies_to(backend):
        return Result(case.id, backend.name, "not applicable")
    start, comparisons = time.perf_counter(), []
    with harness_for(backend, device) as harness:
        try:
            for comparison in case.check(harness):
                comparisons.append(comparison)
            fault = case.fault(comparisons)
        except Exception as error:
            fault = f"{type(error).__name__}: {error}\n{traceback.format_exc(limit=-4).rstrip()}"
    seconds = time.perf_counter() - start
    if fault is None:
        return Result(case.id, backend.name, "passed", "", tuple(comparisons), seconds)
    return Result(case.id, backend.name, "failed", fault, tuple(comparisons), seconds)


def _results(
    name: str,
    backend: str | Backend,
    cases: Sequence[Case],
    device: str | None,
    call: Callable[..., Any],
) -> Iterator[Result]:
    """Each case's result, where `call(task, *arguments)` runs a task in the backend's process."""
    result = partial(Result, backend=name)
    try:
        call(_set_up, backend, device)
    except Exception as error:  # a broken installation can raise anything on import
        yield result("setup/backend", status="failed", message=f"{type(error).__name__}: {error}")
        return
    blocker = None
    for case in cases:
        if blocker is not None and case.is_blocked_by(blocker):
            yield result(case.id, status="blocked", message=f"{blocker.id} failed")
            continue
        try:
            outcome = call(_run_by_id, case.id, backend, device)
        except BrokenProcessPool:
            yield result(case.id, status="failed", message="its process died, so no more were run")
            return
        yield replace(outcome, backend=name)
        if outcome.status == "failed" and case.gate:
            blocker = blocker or case


def _set_up(backend: str | Backend, device: str | None) -> None:
    with harness_for(load_backend(backend), device):
        pass


def _run_by_id(case_id: str, backend: str | Backend, device: str | None) -> Result:
    return run_case(next(case for case in all_cases() if case.id == case_id), backend, device)
