"""Put an open path into words, with a repair."""

from collections.abc import Sequence

from anyorder.ir.causes import Causes
from anyorder.ir.names import Edge, abridged
from anyorder.ir.window import Place, Window


def describe_open_path(
    window: Window,
    causes: Causes,
    value: str,
    walk: Sequence[tuple[Place, bool]],
    onward: Sequence[Place],
) -> str:
    def label(place: Place) -> str:
        name, age = place
        if name in window.once:
            return name
        return f"{name}[{'earlier' if age == window.far else f't{-age:+}' if age else 't'}]"

    steps = [f"{label(place)} {'→' if rising else '←'}" for place, rising in walk]
    steps += [f"{label(place)} →" for place in onward]
    path = abridged(steps, " ", limit=16).removesuffix(" →")
    places = [place for place, _ in walk][: None if onward else -1]
    repair = next(
        Edge(name, age)
        for name, age in reversed(places)
        if age or not causes.now[name] & ~causes.once
    )
    return (
        f"bootstrapping from {value!r} is biased, since its inputs at step t leave open the path "
        f"{path}. To close it, let {value!r} read {str(repair)!r}"
    )
