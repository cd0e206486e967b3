"""python -m benchmarks [--quick] [--json]. Exits 1 if a figure is over its target."""

import argparse
import json
import os
import platform
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks import send
from benchmarks.timing import Row

BENCHMARKS = [send.measure]
SAMPLES, QUICK_SAMPLES = 5000, 300


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Times Pinfold beside its floor.")
    parser.add_argument("--quick", action="store_true", help=f"{QUICK_SAMPLES} samples instead of {SAMPLES}")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()

    # The figures are for default settings, and must never be taken in the developer's own swarm.
    for name in [name for name in os.environ if name.upper().startswith("PINFOLD_")]:
        del os.environ[name]
    rows = []
    for measure in BENCHMARKS:
        # Where a swarm would be. The system's temporary folder may be in memory, where syncing is free.
        with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=Path.cwd()) as folder:
            rows.append(measure(Path(folder), QUICK_SAMPLES if options.quick else SAMPLES))

    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    if options.json:
        figures = [{**asdict(row), "ratio": row.ratio, "within_target": row.within_target} for row in rows]
        print(json.dumps({"machine": machine, "rows": figures}))
    else:
        Console().print(_table(rows, machine))
    return 0 if all(row.within_target for row in rows) else 1


def _table(rows: list[Row], machine: str) -> Table:
    table = Table("Benchmark", "Median", "99th percentile", "Floor", "Ratio", "Target", caption=machine)
    for row in rows:
        times = (f"{figure:.2f} ms" for figure in (row.median_ms, row.p99_ms, row.floor_ms))
        verdict = "met" if row.within_target else "MISSED"
        table.add_row(row.name, *times, f"{row.ratio:.2f}", f"{row.target_ratio:g}, {verdict}")
    return table


if __name__ == "__main__":
    sys.exit(main())
