"""The `anyorder conformance` command."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from anyorder.conformance import runner
from anyorder.conformance.case import Result
from anyorder.conformance.cases import select_cases
from anyorder.conformance.frameworks import SHIPPED, load_object
from anyorder.conformance.own_objective import check_objective
from anyorder.conformance.report import Report
from anyorder.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        action="append",
        default=[],
        metavar="NAME",
        help=f"{', '.join(SHIPPED)} or module:object; may be repeated (default: those installed)",
    )
    parser.add_argument(
        "--case",
        action="append",
        default=[],
        metavar="PATTERN",
        help="an id, a feature or a glob; may be repeated (default: all)",
    )
    parser.add_argument(
        "--objective",
        metavar="MODULE:FUNCTION",
        help="check your own objective instead, and find the order at which it goes wrong",
    )
    parser.add_argument("--device", help="such as cpu, gpu or cuda:1")
    parser.add_argument("--json", metavar="FILE", help="also write every result to this file")
    parser.add_argument(
        "--jobs",
        type=int,
        default=min(len(SHIPPED), os.cpu_count() or 1),
        metavar="N",
        help="how many backends run at once (default: %(default)s)",
    )
    parser.add_argument("--list", action="store_true", help="print the cases' ids and run nothing")


def run(args: argparse.Namespace) -> int:
    """Return 0 if every case passed, and 1 otherwise."""
    if args.list:
        print("\n".join(case.id for case in select_cases(args.case)))
        return 0
    with ExitStack() as stack:
        # Opened first, so that a bad path is reported before the run and not after it.
        file = args.json and stack.enter_context(open(args.json, "a", encoding="utf-8"))
        folder = os.getcwd()  # so that module:object may name a file here
        sys.path.append(folder)
        stack.callback(sys.path.remove, folder)
        report = _own_objective(args) if args.objective else _suite(args)
        if file:
            file.truncate(0)
            json.dump(report.to_dict(), file)
    Console().print(report)
    return 0 if report.passed else 1


def _suite(args: argparse.Namespace) -> Report:
    with _progress(len(select_cases(args.case))) as advance:
        return runner.run(
            *args.backend, cases=args.case, device=args.device, jobs=args.jobs, progress=advance
        )


def _own_objective(args: argparse.Namespace) -> Report:
    if len(args.backend) != 1:
        raise InputError("--objective needs one --backend, the framework that it is written in")
    objective = load_object(args.objective, "--objective must be")
    return check_objective(objective, args.backend[0], cases=args.case, device=args.device)


@contextmanager
def _progress(total: int) -> Iterator[runner.Progress]:
    """A bar for each backend on a terminal, and otherwise a line for each quarter of its cases."""
    console = Console(stderr=True)
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()
    bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    tasks, done = {}, {}

    def advance(result: Result) -> None:
        name = result.backend
        if name not in tasks:
            tasks[name], done[name] = bars.add_task(name, total=total), 0
        bars.advance(tasks[name])
        done[name] += 1
        if bars.disable and 4 * done[name] % total < 4:
            print(f"{name}: {done[name]}/{total}", file=sys.stderr)

    with bars:
        yield advance
