"""The `anyorder` command."""

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import fields
from importlib.metadata import PackageNotFoundError, version

from anyorder.errors import AnyorderError, InputError
from anyorder.ir.estimators import ESTIMATORS, RATES, Estimator, LoadedDiCE
from anyorder.ir.files import MAX_FILE_BYTES, load, loads
from anyorder.ir.planner import plan

# It bootstraps, so that a file without settings has its critics checked too.
_DEFAULT_ESTIMATOR = LoadedDiCE(discount=0.99, gae_lambda=0.95)
_SETTINGS = [field.name for field in fields(LoadedDiCE)]


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    args = _parser(argv).parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Names and formulas fit no narrower encoding.
    try:
        status = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (AnyorderError, OSError) as error:
        print(f"anyorder: {error}", file=sys.stderr)
        return 1
    return status


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="anyorder", description="Derivatives of any order through stochastic computations."
    )
    parser.add_argument("--version", action="version", version=f"anyorder {_version()}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    _add_explain(add_command("explain", "print a graph's plan and its verdict on bias, or draw it"))
    add_command("schema", "print the JSON Schema of graph files").set_defaults(run=_schema)
    conformance = add_command("conformance", "check backends against exact derivatives")
    if "conformance" in argv[:1]:  # The other commands need not wait for NumPy and SciPy.
        from anyorder.conformance.command import add_arguments, run

        add_arguments(conformance)
        conformance.set_defaults(run=run)
    return parser


def _version() -> str:
    try:
        return version("anyorder")
    except PackageNotFoundError:
        return "(a checkout that is not installed)"


def _add_explain(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_explain)
    parser.add_argument("file", metavar="GRAPH.json", help="a graph file, or - for standard input")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print the plan as JSON")
    output.add_argument("--mermaid", action="store_true", help="draw the graph in Mermaid")
    output.add_argument("--dot", action="store_true", help="draw the graph in Graphviz's DOT")
    parser.add_argument("--steps", type=int, metavar="N", help="how many steps to draw")
    parser.add_argument(
        "--allow-bias", action="store_true", help="record an open path instead of refusing it"
    )
    settings = parser.add_argument_group(
        "estimator",
        "These override the file's settings. A file without any gets LoadedDiCE with "
        f"discount {_DEFAULT_ESTIMATOR.discount} and gae_lambda {_DEFAULT_ESTIMATOR.gae_lambda}.",
    )
    settings.add_argument("--estimator", choices=ESTIMATORS)
    for name in _SETTINGS:
        if name in RATES:
            settings.add_argument(_flag(name), type=float, metavar="RATE")
        else:
            settings.add_argument(_flag(name), action=argparse.BooleanOptionalAction)


def _flag(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def _explain(args: argparse.Namespace) -> int:
    from_stdin = args.file == "-"
    graph, saved = (
        loads(sys.stdin.buffer.read(MAX_FILE_BYTES + 1)) if from_stdin else load(args.file)
    )
    if args.mermaid or args.dot:
        print(graph.to_mermaid(args.steps) if args.mermaid else graph.to_dot(args.steps), end="")
        return 0
    if args.steps is not None:
        raise InputError("--steps is for --mermaid and --dot; a plan holds for any number of steps")
    result = plan(graph, _estimator(saved or _DEFAULT_ESTIMATOR, args), allow_bias=args.allow_bias)
    print(json.dumps(result.to_dict(), indent=2, ensure_ascii=False) if args.json else result)
    return 0


def _estimator(saved: Estimator, args: argparse.Namespace) -> Estimator:
    kind = ESTIMATORS[args.estimator or type(saved).__name__]
    settings = {field.name: getattr(saved, field.name) for field in fields(kind)}
    for name in _SETTINGS:
        if getattr(args, name) is not None:
            if name not in settings:
                raise InputError(f"{kind.__name__} takes no {_flag(name)}; LoadedDiCE does")
            settings[name] = getattr(args, name)
    return kind(**settings)


def _schema(args: argparse.Namespace) -> int:
    from anyorder.ir.schema import json_schema

    print(json.dumps(json_schema(), indent=2, ensure_ascii=False))
    return 0
