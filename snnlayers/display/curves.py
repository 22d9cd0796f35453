"""Small curves as SVG. Matplotlib would take as long as a hundred steps to draw each."""

import base64
import html
import math

from .blocks import Curves
from .streams import BLUE, GREY, YELLOW

_WIDTH, _HEIGHT = 250, 160
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 240, 26, 124
_MOST_DOTS = 30


def as_image(curves: Curves) -> str:
    """An `img`, since a notebook that is not yet trusted drops an inline `svg`."""
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'font-family="sans-serif" font-size="11" fill="{GREY.css}">{_drawing(curves)}</svg>'
    )
    source = "data:image/svg+xml;base64," + base64.b64encode(picture.encode()).decode()
    return f'<img alt="{html.escape(curves.title)} by epoch" src="{source}">'


def _drawing(curves: Curves) -> str:
    values = [value for one in curves.series.values() for value in one if math.isfinite(value)]
    low, high = min(values, default=0.0), max(values, default=0.0)

    def place(epoch: int, value: float) -> tuple[float, float]:
        across = epoch / (curves.n_epochs - 1) if curves.n_epochs > 1 else 0.5
        up = (value - low) / (high - low) if high > low else 0.5
        return round(_LEFT + across * (_RIGHT - _LEFT), 1), round(
            _BOTTOM - up * (_BOTTOM - _TOP), 1
        )

    axes = f"M{_LEFT - 5} {_TOP - 5}V{_BOTTOM + 5}H{_RIGHT + 5}"
    parts = [f'<path d="{axes}" fill="none" stroke="{GREY.css}"/>']
    parts.append(_label(_LEFT, 12, curves.title, "start", 'font-weight="bold"'))
    for value in sorted({low, high}):
        text = format(value, curves.number_format)
        parts.append(_label(_LEFT - 9, place(0, value)[1] + 4, text, "end"))
    for epoch in sorted({0, curves.n_epochs - 1}):
        parts.append(_label(place(epoch, low)[0], _BOTTOM + 19, str(epoch + 1)))
    parts.append(_label((_LEFT + _RIGHT) / 2, _BOTTOM + 30, "epoch"))
    for (name, one), color, x in zip(
        curves.series.items(), (BLUE, YELLOW), (_RIGHT - 62, _RIGHT), strict=False
    ):
        points = [place(*point) for point in enumerate(one) if math.isfinite(point[1])]
        path = " ".join(f"{x},{y}" for x, y in points)
        parts.append(
            f'<polyline points="{path}" fill="none" stroke="{color.css}" stroke-width="2"/>'
        )
        dots = points if curves.n_epochs <= _MOST_DOTS else points[-1:]
        parts += [f'<circle cx="{x}" cy="{y}" r="2.5" fill="{color.css}"/>' for x, y in dots]
        parts.append(_label(x, 12, name, "end", f'fill="{color.css}"'))
    return "".join(parts)


def _label(x: float, y: float, text: str, anchor: str = "middle", style: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {style}>{html.escape(text)}</text>'
