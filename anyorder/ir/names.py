"""Node names, the edge syntax, and the limits of this version of the IR."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from anyorder.errors import GraphError

IR_VERSION = 1
MAX_NODES = 20_000
MAX_EDGES = 200_000
MAX_LAG = 32
MAX_NAME_LENGTH = 200

# A compiled objective takes its arrays by node name, beside these keywords.
RESERVED = frozenset(
    {
        "all_sum",
        "behaviour_log_probs",
        "dice_lambda",
        "discount",
        "gae_lambda",
        "mask",
        "reduce",
        "terminated",
        "time_axis",
        "truncated",
    }
)

_LAG = re.compile(r"\[-([0-9]+)\]\Z")


class Edge(NamedTuple):
    """A node, as read `lag` steps later."""

    name: str
    lag: int

    def __str__(self) -> str:
        return f"{self.name}[-{self.lag}]" if self.lag else self.name


def parse_edge(text: str) -> Edge:
    """Read "s" or "s[-k]"."""
    check_text("a parent", text, MAX_NAME_LENGTH + len(f"[-{MAX_LAG}]"))
    suffix = _LAG.search(text)
    if suffix is None:
        return Edge(text, 0)
    if suffix[1].startswith("0") or int(suffix[1]) > MAX_LAG:
        raise GraphError(f"the lag in {text!r} must be from 1 to {MAX_LAG}, with no leading zero")
    return Edge(text[: suffix.start()], int(suffix[1]))


def check_name(name: str) -> None:
    check_text("a node's name", name)
    if _LAG.search(name):
        raise GraphError(f"a node cannot be named {name!r}, which reads as an edge with a lag")
    if name in RESERVED:
        raise GraphError(f"a node cannot be named {name!r}, a keyword of the compiled objective")


def check_text(what: str, text: object, limit: int = MAX_NAME_LENGTH) -> None:
    """Refuse anything that would not show as itself on one line."""
    if not isinstance(text, str):
        raise GraphError(f"{what} must be a string, but is {text!r}")
    if not 0 < len(text) <= limit:
        raise GraphError(f"{what} must have 1 to {limit} characters, but has {len(text):,}")
    if not text.isprintable() or text != text.strip():
        raise GraphError(f"{what} must be printable, with no space at either end, but is {text!r}")


def name_order(name: str) -> tuple[int, str]:
    """Shorter names first, so that a2 comes before a10."""
    return len(name), name


def abridged(items: Sequence[str], separator: str = ", ", limit: int = 12) -> str:
    """Join the items, leaving out the middle of a long list."""
    if len(items) > limit:
        half = limit // 2
        items = [*items[:half], f"({len(items) - 2 * half:,} more)", *items[-half:]]
    return separator.join(items)
