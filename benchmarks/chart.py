"""The rows' timings as one SVG: a bar for p50 and a whisker to p99."""

from html import escape

_WIDTH, _LEFT, _BARS, _LINE = 760, 190, 400, 26
_OURS, _PEER, _INK = "#1f6feb", "#afb8c1", "#1f2328"


def chart(panels, caption):
    """`panels` maps a title to its timings by name. Each panel has a linear scale of its own."""
    shapes, y = [], 6
    for title, timings in panels.items():
        y += _LINE
        shapes.append(_text(16, y, title, 'font-weight="bold"'))
        scale = _BARS / max(timing.p99_ms for timing in timings.values())
        for name, timing in timings.items():
            y += _LINE
            bar, end = timing.p50_ms * scale, _LEFT + timing.p99_ms * scale
            colour = _OURS if name.startswith("Callgate") else _PEER
            shapes += [
                _text(_LEFT - 10, y, name, 'text-anchor="end"'),
                f'<rect x="{_LEFT}" y="{y - 13}" width="{bar:.1f}" height="17" fill="{colour}"/>',
                f'<path d="M{_LEFT + bar:.1f} {y - 4.5}H{end:.1f}m0 -4v8" '
                f'stroke="{_INK}" fill="none"/>',
                _text(end + 8, y, f"{timing.p50_ms:.1f} ms (p99 {timing.p99_ms:.1f})"),
            ]
        y += _LINE // 2
    shapes.append(_text(16, y + _LINE, caption, 'font-size="11"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + _LINE + 14}"'
            f' font-family="sans-serif" font-size="13" fill="{_INK}">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _text(x, y, text, attributes=""):
    return f'<text x="{x:.0f}" y="{y}" {attributes}>{escape(text)}</text>'
