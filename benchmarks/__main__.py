"""python -m benchmarks [NAME] [--quick] [--json]. Exits 1 if a figure is over its target."""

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

from benchmarks.timing import Row

# Each is imported only when its turn comes, so that no framework is loaded while a send is timed.
BENCHMARKS = ["send", "first_token"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Times Pinfold beside its floor.")
    parser.add_argument("name", nargs="?", choices=BENCHMARKS, help="only this one")
    parser.add_argument("--quick", action="store_true", help="take fewer samples")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()

    # The figures are for default settings, and must never be taken in the developer's own swarm or cluster.
    for name in [name for name in os.environ if name.upper().startswith(("PINFOLD_", "TEMPORAL_", "OPENAI_"))]:
        del os.environ[name]
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
    rows = []
    for name in [options.name] if options.name else BENCHMARKS:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        # Where a swarm would be. The system's temporary folder may be in memory, where syncing is free.
        with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=Path.cwd()) as folder:
            rows.append(
                benchmark.measure(Path(folder), benchmark.QUICK_SAMPLES if options.quick else benchmark.SAMPLES)
            )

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
