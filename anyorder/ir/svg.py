"""The unrolled graph as a picture for notebooks: a row for each node, a column for each step."""

from xml.etree.ElementTree import Element, SubElement, tostring

from anyorder.ir.digraphs import Occurrence
from anyorder.ir.drawings import Drawing
from anyorder.ir.graph import Graph

_MAX_LEGIBLE_NODES = 40
_HEIGHT, _ROW, _GAP, _LETTER = 30, 62, 90, 9
_INK = "#4b5563"

Point = complex
"""x + yj, with y downwards."""


def svg_if_legible(graph: Graph) -> str | None:
    if not 0 < len(graph) <= _MAX_LEGIBLE_NODES:
        return None
    drawing = Drawing(graph, None)
    width = 24 + _LETTER * max(2, *map(len, graph))
    rows = {name: _ROW * (1 + index) for index, name in enumerate(graph.order)}
    size = f"{(width + _GAP) * len(drawing.columns)}", f"{_ROW * (len(rows) + 1)}"
    svg = Element(
        "svg",
        {"font-family": "monospace", "font-size": "14", "text-anchor": "middle"},
        xmlns="http://www.w3.org/2000/svg",
        width=size[0],
        height=size[1],
    )
    _add(svg, "rect", width="100%", height="100%", fill="white")

    centres: dict[Occurrence, Point] = {}
    for index, (title, occurrences) in enumerate(drawing.columns.items()):
        x = (width + _GAP) * index + width // 2 + _GAP // 3
        _add(svg, "text", x=x, y=24, fill=_INK).text = title
        centres |= {occurrence: Point(x, rows[occurrence[0]]) for occurrence in occurrences}
    for tail, head in drawing.unrolled.edges:
        _arrow(svg, centres[tail], centres[head], width)
    for (name, _), centre in centres.items():
        style, group = drawing.style(name), _add(svg, "g")
        _add(group, "title").text = repr(graph[name])
        box = {"x": centre.real - width / 2, "y": centre.imag - _HEIGHT / 2, "rx": style.corner}
        _add(group, "rect", **box, width=width, height=_HEIGHT, fill=style.fill, stroke=_INK)
        _add(group, "text", x=centre.real, y=centre.imag + 5).text = name
    return tostring(svg, encoding="unicode")


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    return SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})


def _arrow(svg: Element, tail: Point, head: Point, width: int) -> None:
    """An edge that keeps to the gaps between rows and columns, so that it crosses no node."""
    span, side = head - tail, width / 2
    if span == _ROW * 1j:
        points = [tail + _HEIGHT * 0.5j, head - _HEIGHT * 0.5j]
    elif span.real == 0:
        lane = side + min(4 + 8 * span.imag / _ROW, _GAP * 0.6)
        points = [tail + side, tail + lane + 16j, head + lane - 16j, head + side]
    elif span.real <= width + _GAP:
        points = [tail + side, head - side]
    else:
        gutter = (head.imag - _ROW / 2) * 1j
        lane = side + _GAP * 0.7
        points = [
            tail + side,
            tail.real + lane + gutter,
            head.real - side - 20 + gutter,
            head - side,
        ]
    _add(svg, "polyline", points=" ".join(map(_xy, points)), fill="none", stroke=_INK)
    tip = points[-1]
    back = (points[-2] - tip) / abs(points[-2] - tip) * 9
    corners = (tip, tip + back * (1 + 0.4j), tip + back * (1 - 0.4j))
    _add(svg, "polygon", points=" ".join(map(_xy, corners)), fill=_INK)


def _xy(point: Point) -> str:
    return f"{point.real:.1f},{point.imag:.1f}"
