"""The unrolled graph as Mermaid and DOT. Names appear only in labels, and only as text."""

from collections import defaultdict
from typing import NamedTuple

from anyorder.ir.digraphs import Occurrence, unroll
from anyorder.ir.graph import Graph
from anyorder.ir.nodes import Chance, End, Function, Node, Reward, Score


class Style(NamedTuple):
    mermaid: str
    dot: str
    fill: str
    corner: int


_STYLES: dict[type[Node], Style] = {
    Chance: Style('(["{}"])', "ellipse", "#e5e7eb", 15),
    Score: Style('(["{}"])', "ellipse", "#fdba74", 15),
    Function: Style('["{}"]', "box", "#e5e7eb", 0),
    Reward: Style('{{{{"{}"}}}}', "hexagon", "#86efac", 6),
    End: Style('(["{}"])', "ellipse", "#fca5a5", 15),
}
_HELPER_STYLE = Style('[["{}"]]', "component", "#bfdbfe", 0)


class Drawing:
    """What every format shows: the occurrences by step, and the edges between them."""

    def __init__(self, graph: Graph, steps: int | None) -> None:
        self.graph = graph
        self.unrolled = unroll(graph, max(3, graph.longest_lag + 1) if steps is None else steps)
        self.ids = {occurrence: f"n{index}" for index, occurrence in enumerate(self.unrolled)}
        self.columns: dict[str, list[Occurrence]] = defaultdict(list)
        for name, step in self.unrolled:
            self.columns["once" if step is None else f"step {step}"].append((name, step))

    def style(self, name: str) -> Style:
        return _STYLES.get(type(self.graph[name]), _HELPER_STYLE)

    def mermaid(self) -> str:
        lines = ["flowchart LR"]
        for index, (title, occurrences) in enumerate(self.columns.items()):
            lines.append(f'  subgraph column{index} ["{title}"]')
            for name, step in occurrences:
                shape = self.style(name).mermaid.format(_mermaid_text(name))
                lines.append(
                    f"    {self.ids[name, step]}{shape}:::{type(self.graph[name]).__name__}Node"
                )
            lines.append("  end")
        lines += [f"  {self.ids[tail]} --> {self.ids[head]}" for tail, head in self.unrolled.edges]
        fills = {
            type(self.graph[name]).__name__: self.style(name).fill for name in self.graph.order
        }
        lines += [f"  classDef {kind}Node fill:{fill},color:#000" for kind, fill in fills.items()]
        return "\n".join(lines) + "\n"

    def dot(self) -> str:
        lines = ["digraph {", "  rankdir=LR", "  node [style=filled]"]
        for index, (title, occurrences) in enumerate(self.columns.items()):
            lines += [f"  subgraph cluster{index} {{", f'    label="{title}"']
            for name, step in occurrences:
                style = self.style(name)
                looks = f'label="{_dot_text(name)}", shape={style.dot}, fillcolor="{style.fill}"'
                lines.append(f"    {self.ids[name, step]} [{looks}]")
            lines.append("  }")
        lines += [f"  {self.ids[tail]} -> {self.ids[head]}" for tail, head in self.unrolled.edges]
        return "\n".join([*lines, "}"]) + "\n"


def _mermaid_text(name: str) -> str:
    """Mermaid reads HTML, Markdown and TeX in a label, so all punctuation goes by its code."""
    return "".join(c if c.isalnum() or c == " " else f"#{ord(c)};" for c in name)


def _dot_text(name: str) -> str:
    return name.replace("&", "&amp;").replace("\\", "\\\\").replace('"', '\\"')
