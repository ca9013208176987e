"""What the examples share: their command line, progress, checkpoints and output."""

import argparse
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

Item = TypeVar("Item")
State = dict[str, np.ndarray]


def parser(description: str | None) -> argparse.ArgumentParser:
    """A parser with `--quick`, `--seed` and `--out`, to which an example adds its own options."""
    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    options.add_argument("--quick", action="store_true", help="a small run of under a minute")
    options.add_argument("--seed", type=at_least(0), default=0, help="default: %(default)s")
    options.add_argument(
        "--out",
        type=_folder,
        default="results",
        metavar="DIR",
        help="where plots, data and checkpoints go (default: %(default)s)",
    )
    return options


def at_least(least: int) -> Callable[[str], int]:
    """An argparse type for whole numbers from `least` up."""

    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, but is {text}")
        return int(text)

    return integer


def fraction(text: str) -> float:
    """An argparse type for numbers from 0 to 1."""
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"must be between 0 and 1, but is {text}")
    return float(text)


def positive(text: str) -> float:
    """An argparse type for finite numbers above 0."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be positive and finite, but is {text}")
    return float(text)


def progress(
    items: Sequence[Item], label: str, status: Callable[[], str] = str, done: int = 0
) -> Iterator[Item]:
    """Yield `items[done:]`, showing a bar on a terminal and up to ten plain lines in a log."""
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    quiet = not console.is_terminal
    with Progress(*columns, "{task.fields[status]}", console=console, disable=quiet) as bar:
        task = bar.add_task(label, total=len(items), completed=done, status="")
        for count, item in enumerate(items[done:], done + 1):
            yield item
            bar.update(task, completed=count, status=status())
            if quiet and 10 * count // len(items) > 10 * (count - 1) // len(items):
                console.print(f"{label} {count}/{len(items)} {status()}".rstrip())


def iterate(
    step: Callable[[State, int], Mapping[str, Any]],
    state: Mapping[str, Any],
    count: int,
    *,
    checkpoint: Path,
    settings: Mapping[str, Any],
    status: Callable[[State], str] = lambda state: "",
) -> State:
    """Apply `state = step(state, index)` for each index below `count`, saving after each.

    A run that was killed carries on from its last finished step. It ends exactly as an unbroken
    run would, provided that `step` seeds its random numbers from `index`. A larger `count`
    extends a finished run.

    Args:
        step: Gets a dict of NumPy arrays, and returns a dict of anything `np.asarray` reads.
        state: The state before the first step.
        count: The number of steps.
        checkpoint: An .npz file. Its stem labels the progress bar.
        settings: Everything else that the result depends on, the seed included.
        status: Describes a state, for the progress bar.
    """
    done, current = load_checkpoint(checkpoint, settings) or (0, _arrays(state))
    if done > count:
        raise SystemExit(f"{checkpoint} is already past step {count}, at {done}. {_WAY_OUT}")
    indices = progress(range(count), checkpoint.stem, lambda: status(current), done)
    for index in indices:
        current = _arrays(step(current, index))
        save_checkpoint(checkpoint, settings, index + 1, current)
    return current


def save_checkpoint(path: Path, settings: Mapping[str, Any], done: int, state: State) -> None:
    """Record the state after `done` steps. A kill leaves the old file or the new, never a part."""
    header = _json({"settings": settings, "done": done})
    arrays: dict[str, Any] = {f"state.{name}": array for name, array in state.items()}
    with _replacing(path) as file:
        np.savez(file, header=header, allow_pickle=False, **arrays)


def load_checkpoint(path: Path, settings: Mapping[str, Any]) -> tuple[int, State] | None:
    """The steps done and the state, or None without a file. Exits if the settings differ."""
    if not path.exists():
        return None
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays.pop("header").item())
    old, new = header["settings"], json.loads(_json(settings))
    if old != new:
        changes = ", ".join(
            f"{name} was {old.get(name)!r} and is now {new.get(name)!r}"
            for name in sorted(old | new)
            if old.get(name) != new.get(name)
        )
        raise SystemExit(f"{path} was made with other settings: {changes}. {_WAY_OUT}")
    return header["done"], {name.removeprefix("state."): x for name, x in arrays.items()}


def figure(rows: int = 1, columns: int = 1, **options: Any) -> tuple[Figure, np.ndarray]:
    """A figure that needs no display, and its [rows, columns] axes. Options go to `subplots`."""
    canvas = Figure(figsize=(4.2 * columns, 3.2 * rows), layout="constrained")
    axes = canvas.subplots(rows, columns, squeeze=False, **options)
    for panel in axes.flat:
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    return canvas, axes


def save(out: Path, name: str, plot: Figure, data: Mapping[str, Any]) -> None:
    """Write `name`.png and `name`.json. Arrays become lists, and NaN and infinity become null."""
    with _replacing(out / f"{name}.json") as file:
        file.write(f"{_json(data)}\n".encode())
    with _replacing(out / f"{name}.png") as file:
        plot.savefig(file, format="png", dpi=110)
    print(f"Wrote {out / name}.png and {out / name}.json")


_WAY_OUT = "Delete it, or choose another --out."


def _folder(text: str) -> Path:
    path = Path(text)
    if any(part.is_file() for part in (path, *path.parents)):
        raise argparse.ArgumentTypeError(f"{text} is a file or lies inside one")
    return path


def _arrays(state: Mapping[str, Any]) -> State:
    # Steps then see the same types whether or not the state has been through a file.
    return {name: np.asarray(value) for name, value in state.items()}


def _json(data: Any) -> str:
    text = json.dumps(data, default=lambda array: np.asarray(array).tolist())
    return json.dumps(json.loads(text, parse_constant=lambda name: None), ensure_ascii=False)


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
