"""python -m benchmarks [NAME] [--quick] [--size N] [--json]. Exits 1 if a figure misses its target."""

import argparse
import importlib
import json
import os
import platform
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.timing import Row, Stream

# Each is imported only when its turn comes, so that no framework is loaded while a send is timed.
BENCHMARKS = ["send", "bundles", "console", "first_token"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Times Pinfold beside its floor.")
    parser.add_argument("name", nargs="?", choices=BENCHMARKS, help="only this one")
    parser.add_argument("--quick", action="store_true", help="take fewer samples")
    parser.add_argument("--size", type=int, metavar="N", help="how many receipts, for `bundles` or `console`")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    if options.size is not None and (options.name not in ("bundles", "console") or options.size < 1):
        parser.error("--size is a positive number, and only for `bundles` or `console`")

    # The figures are for default settings, and must never be taken in the developer's own swarm or cluster.
    for name in [name for name in os.environ if name.upper().startswith(("PINFOLD_", "TEMPORAL_", "OPENAI_"))]:
        del os.environ[name]
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
    rows: list[Row] = []
    streams: list[Stream] = []
    for name in [options.name] if options.name else BENCHMARKS:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        # Where a swarm would be. The system's temporary folder may be in memory, where syncing is free.
        with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=Path.cwd()) as folder:
            samples = options.size or (benchmark.QUICK_SAMPLES if options.quick else benchmark.SAMPLES)
            measured = benchmark.measure(Path(folder), samples)
        figures = measured if isinstance(measured, list) else [measured]
        rows += (each for each in figures if isinstance(each, Row))
        streams += (each for each in figures if isinstance(each, Stream))

    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    everything: list[Row | Stream] = [*rows, *streams]
    if options.json:
        listed = [{**asdict(row), "ratio": row.ratio, "within_target": row.within_target} for row in everything]
        print(json.dumps({"machine": machine, "rows": listed}))
    else:
        Console().print(*(table for table in (_table(rows, machine), _streams(streams, machine)) if table.row_count))
    return 0 if all(row.within_target for row in everything) else 1


def _table(rows: list[Row], machine: str) -> Table:
    table = Table("Benchmark", "Median", "99th percentile", "Floor", "Ratio", "Target", caption=machine)
    for row in rows:
        times = (f"{figure:.2f} ms" for figure in (row.median_ms, row.p99_ms, row.floor_ms))
        verdict = "met" if row.within_target else "MISSED"
        table.add_row(row.name, *times, f"{row.ratio:.2f}", f"{row.target_ratio:g}, {verdict}")
    return table


def _streams(streams: list[Stream], machine: str) -> Table:
    table = Table("Benchmark", "Receipts", "Rate", "Floor", "Ratio", "Memory", "Target", caption=machine)
    for each in streams:
        rates = (f"{rate:,.0f}/s" for rate in (each.per_second, each.floor_per_second))
        target = f"{each.least_ratio:g}, {each.most_mb:g} MB, {'met' if each.within_target else 'MISSED'}"
        table.add_row(each.name, f"{each.receipts:,}", *rates, f"{each.ratio:.2f}", f"{each.peak_mb:.0f} MB", target)
    return table


if __name__ == "__main__":
    sys.exit(main())
