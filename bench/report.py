"""Turns results into the tables and the charts of docs/performance.md."""

from pathlib import Path

from bench import charts
from bench.results import LIMIT, ONE_STREAM, OURS, Results, Row, key, peers_in, variant_of

BEGIN, END = "<!-- make bench: begin -->", "<!-- make bench: end -->"
CHART = "speed-{bits}-bits.svg"

WIDTHS = {16: "16 bits", 8: "8 bits (`-q int8`)", 4: "4 bits (`-q int4`)"}
TITLES = {
    "decode": "Decode",
    "long-decode": "Decode after 4,096",
    "4-streams": "4 streams",
    "16-streams": "16 streams",
    "prefill": "Prefill of 512",
    "long-prefill": "Prefill of 4,096",
    "serving": "Serving",
}


def rows_at(results: Results, bits: int) -> dict[str, Row]:
    keys = {title: key(workload, bits) for workload, title in TITLES.items()}
    return {title: results[name] for title, name in keys.items() if name in results}


def table(rows: list[list[str]]) -> str:
    header, *lines = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *lines])


def peer_cell(row: Row, peer: str, rows: list[Row]) -> str:
    """Names the variant, where the peer has several among these rows."""
    if not (name := row.best(peer)):
        return ""
    variants = {each.best(peer) for each in rows} - {None}
    notes = "†" * row.was_dropped(name) + f" ({variant_of(name)})" * (len(variants) > 1)
    return charts.figure(row.median(name)) + notes


def rate_table(unit: str, rows: dict[str, Row]) -> str:
    everything = list(rows.values())
    peers = peers_in(everything)
    lines = [[unit, OURS, "Of the limit", *peers, *["Ratio to the best"] * bool(peers)]]
    for title, row in rows.items():
        ours = charts.figure(row.median(OURS))
        if ONE_STREAM in row.rates:
            ours += f" ({row.ratio_to(ONE_STREAM):.2f}× one)"
        cells = [title, ours, f"{row.ratio_to(LIMIT):.0%}"]
        cells += [peer_cell(row, peer, everything) for peer in peers]
        if peers:
            cells.append(f"**{row.ratio_to(best):.2f}×**" if (best := row.best()) else "")
        lines.append(cells)
    return table(lines)


def other_figures(results: Results) -> list[list[str]]:
    lines = []
    if row := results.get(key("launch", 16)):
        measured = f"{1 / row.median(OURS):.2f} s"
        if best := row.best():
            measured += f"; llama.cpp {1 / row.median(best):.2f} s (**{row.ratio_to(best):.2f}×**)"
        lines.append(["From launch to the first token, for each GB of checkpoint", measured])
    if row := results.get(key("gap", 16)):
        title = "99th percentile of the gap between tokens in 16 streams, while 4,096 are read"
        lines.append([title, f"{1e3 * row.median(OURS):.0f} ms"])
    if row := results.get(key("memory", 16)):
        title = "Peak resident memory in that run, beyond the weights and the KV cache in use"
        lines.append([title, f"{row.median(OURS) / 1e6:.0f} MB"])
    return lines


def markdown(results: Results, with_charts: bool = False) -> str:
    parts = [f"Measured on {'; '.join(sorted({row.machine for row in results.values()}))}."]
    for bits, heading in WIDTHS.items():
        if rows := rows_at(results, bits):
            parts += [f"### {heading}", rate_table("Tokens/s", rows)]
            if with_charts:
                parts.append(f"![That table, as shares of the limit]({CHART.format(bits=bits)})")

    others = []
    if row := results.get(key("embedding", 32)):
        others.append(rate_table("Texts/s", {"Embedding": row}))
    if lines := other_figures(results):
        others.append(table([["Figure", "Measured"], *lines]))
    if others:
        parts += ["### Embedding, launch and steadiness", *others]
    return "\n\n".join(parts)


def write(results: Results, page: Path) -> None:
    """Replaces what is between the page's markers, and writes the charts beside it."""
    before, _, rest = page.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise SystemExit(f"{page} lacks {BEGIN} or {END}.")
    page.write_text(f"{before}{BEGIN}\n\n{markdown(results, with_charts=True)}\n\n{END}{after}")

    peers = peers_in([row for bits in WIDTHS for row in rows_at(results, bits).values()])
    for bits in WIDTHS:
        if rows := rows_at(results, bits):
            chart = charts.bars(f"Tokens/s at {bits} bits", rows, peers)
            page.with_name(CHART.format(bits=bits)).write_text(chart)
