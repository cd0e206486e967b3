"""The figures as Markdown and as a plot, and their place in docs/performance.md."""

import os
import platform
import re
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.timing import Row, Stream

PAGE = Path(__file__).parents[1] / "docs/performance.md"
CHARTS = {"runs": "performance.svg", "gate": "performance-gate.svg"}
_LEFT, _WIDTH, _LINE = 140, 520, 26


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = model[1] if model else platform.machine()
    versions = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    return f"{os.cpu_count()} cores of {processor}, {platform.system()}, {versions}"


def markdown(figures: Sequence[Row | Stream]) -> str:
    rows = [each for each in figures if isinstance(each, Row)]
    streams = [each for each in figures if isinstance(each, Stream)]
    tables = ("\n".join(lines) for lines in (list(_rows(rows)), list(_streams(streams))) if len(lines) > 2)
    return "\n\n".join([*tables, f"Measured on {machine()}."])


def publish(group: str, figures: Sequence[Row | Stream]) -> None:
    """Replaces what stands between the group's two marks."""
    start, end = f"<!-- {group} -->", f"<!-- end of {group} -->"
    before, _, rest = PAGE.read_text().partition(start)
    PAGE.write_text(f"{before}{start}\n{markdown(figures)}\n{rest[rest.index(end) :]}")
    if chart := CHARTS.get(group):
        PAGE.with_name(chart).write_text("\n".join(_plot([each for each in figures if isinstance(each, Row)])))


def _verdict(figure: Row | Stream) -> str:
    return "met" if figure.within_target else "**missed**"


def _rows(rows: Sequence[Row]) -> Iterator[str]:
    yield from ("| Row | Pinfold | Comparison | Ratio | Target |", "|---|---|---|---|---|")
    for row in rows:
        ours, theirs = (f"{n:,.{2 if n < 10 else 0}f} {row.unit}" for n in (row.figure, row.compared))
        target = "" if row.target_ratio is None else f"{row.target_ratio:g}, {_verdict(row)}"
        yield f"| `{row.name}` | {ours} | {theirs} | {row.ratio:.2f} | {target} |"


def _streams(streams: Sequence[Stream]) -> Iterator[str]:
    yield from ("| Pass | Receipts | Rate | Bare checks | Ratio | Memory | Target |", "|---|---|---|---|---|---|---|")
    for each in streams:
        rates = f"{each.per_second:,.0f}/s | {each.floor_per_second:,.0f}/s | {each.ratio:.2f}"
        target = f"{each.least_ratio:g} and " * bool(each.least_ratio) + f"{each.most_mb:g} MB, {_verdict(each)}"
        yield f"| `{each.name}` | {each.receipts:,} | {rates} | {each.peak_mb:.0f} MB | {target} |"


def _plot(rows: Sequence[Row]) -> Iterator[str]:
    """A bar for each ratio, and a mark at its target."""
    ticks = range(int(max(max(row.ratio, row.target_ratio or 0) for row in rows)) + 2)
    unit, bottom = _WIDTH // ticks[-1], _LINE * len(rows) + 10
    size = f'width="{_LEFT + _WIDTH + 40}" height="{bottom + 46}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#222">'
    yield f'<rect {size} fill="white"/>'
    for tick in ticks:
        yield f'<path d="M{_LEFT + unit * tick} 6V{bottom}" stroke="#ddd"/>'
        yield f'<text x="{_LEFT + unit * tick}" y="{bottom + 15}" text-anchor="middle">{tick}</text>'
    for number, row in enumerate(rows):
        top, target = 10 + _LINE * number, row.target_ratio or 0
        colour = "#7d8b99" if not target else "#2e7d5b" if row.within_target else "#c9622b"
        yield f'<text x="{_LEFT - 8}" y="{top + 13}" text-anchor="end">{row.name}</text>'
        yield f'<rect x="{_LEFT}" y="{top}" width="{unit * row.ratio:.0f}" height="17" fill="{colour}"/>'
        if target:
            yield f'<path d="M{_LEFT + unit * target:.0f} {top - 3}v23" stroke="#222" stroke-width="2"/>'
        yield f'<text x="{_LEFT + unit * max(row.ratio, target) + 6:.0f}" y="{top + 13}">{row.ratio:.2f}</text>'
    yield f'<text x="{_LEFT}" y="{bottom + 36}">Ratio to the comparison; less is better. A mark is a target.</text>'
    yield "</svg>\n"
