"""Draws rates as SVG bars, each to the scale of its limit, in colours for light and dark pages."""

from html import escape

from bench.results import LIMIT, OURS, Row, peers_in

WIDTH, LEFT, TOP, SPAN = 760, 150, 78, 540  # SPAN is the length of a bar at the limit
BAR, PITCH, GAP = 11, 13, 14
INK = "#777e87"  # has a contrast of over 4 with both white and black
OUR_COLOUR = "#2f81f7"
PEER_COLOURS = ["#d9822b", "#2ea078", "#b06ad9", "#d4577a", "#a39a2d", "#8b949e"]


def figure(rate: float) -> str:
    return f"{rate:.1f}" if rate < 99.95 else f"{rate:,.0f}"


def text(x: float, y: float, words: str, size: int = 13, anchor: str = "start") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" font-size="{size}" text-anchor="{anchor}"'
    return f"<text {place}>{escape(words)}</text>"


def box(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.0f}" height="{BAR}" fill="{colour}"/>'


def legend(colours: dict[str, str]) -> list[str]:
    shapes, x = [], LEFT
    for name, colour in colours.items():
        shapes += [box(x, 32, BAR, colour), text(x + BAR + 5, 42, name)]
        x += 36 + 7 * len(name)
    return shapes


def grid(bottom: int) -> list[str]:
    shapes = []
    for percent in range(0, 101, 25):
        x = LEFT + SPAN * percent // 100
        ends = f'x1="{x}" x2="{x}" y1="{TOP - 6}" y2="{bottom}"'
        shapes.append(f'<line {ends} stroke="{INK}" stroke-opacity="0.3"/>')
        shapes.append(text(x, TOP - 12, f"{percent}%", 11, "middle"))
    return shapes


def bars(title: str, rows: dict[str, Row], peers: list[str]) -> str:
    """A peer's colour follows from its place in `peers`, so that charts can agree."""
    present = peers_in(list(rows.values()))
    colours = {OURS: OUR_COLOUR}
    for index, peer in enumerate(peers):
        if peer in present:
            colours[peer] = PEER_COLOURS[index % len(PEER_COLOURS)]

    shapes, y = [], TOP
    for label, row in rows.items():
        names = {OURS: OURS} | {peer: name for peer in peers if (name := row.best(peer))}
        shapes.append(text(LEFT - 10, y + PITCH * len(names) / 2 + 3, label, anchor="end"))
        for who, name in names.items():
            length = min(SPAN * row.median(name) / row.median(LIMIT), SPAN + 20)
            shapes.append(box(LEFT, y, length, colours[who]))
            shapes.append(text(LEFT + length + 5, y + BAR - 1, figure(row.median(name)), 11))
            y += PITCH
        y += GAP

    size = f'width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" fill="{INK}">'
    )
    heading = text(LEFT, 18, f"{title}, as shares of the machine's limit", 15)
    return "\n".join([opening, heading, *legend(colours), *grid(y - GAP + 4), *shapes, "</svg>\n"])
