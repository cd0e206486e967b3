"""python -m benchmarks [NAME]... [--quick] [--size N] [--json] [--publish]"""

import argparse
import importlib
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks import reporting
from benchmarks.timing import Row, Stream

QUICK = ["decision", "send", "run", "embedded", "rules"]
# A benchmark is the function `measure` in the module of its name, or else the function of its name in one of these.
SHARED = {"runs": ["run", "run_64", "three_workers", "dbos", "graph", "crew", "plain"], "scale": ["long", "wide"]}
# Each group has its own place in docs/performance.md.
GROUPS = {
    "runs": [*SHARED["runs"], "first_token", "pickup"],
    "scale": SHARED["scale"],
    "memory": ["memory"],
    "gate": ["decision", "send", "embedded", "rules", "aged", "two_gates", "lateness", "flood"],
    "bundles": ["bundles"],
    "console": ["console"],
}


def main() -> int:
    everything = [name for names in GROUPS.values() for name in names]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Times Pinfold beside its comparisons.")
    known = dict.fromkeys([*everything, *GROUPS])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these, or these groups: {', '.join(known)}")
    parser.add_argument("--quick", action="store_true", help="fewer samples and, without names, only the main rows")
    parser.add_argument("--size", type=int, metavar="N", help="this many samples, receipts or runs")
    parser.add_argument("--json", action="store_true", help="an object for each row, and last one of row to ratio")
    parser.add_argument("--publish", action="store_true", help="write each whole group to docs/performance.md")
    parser.add_argument("--strict", action="store_true", help="exit 1 if a figure misses its target")
    options = parser.parse_args()
    options.names = [name for given in options.names for name in GROUPS.get(given, [given])]
    if unknown := set(options.names).difference(everything):
        parser.error(f"there is no benchmark {min(unknown)!r}")
    if options.size is not None and (len(options.names) != 1 or options.size < 1):
        parser.error("--size is a positive number, for one benchmark")
    if options.publish and (options.quick or options.size):
        parser.error("only figures at full size are published")

    # The figures are for default settings, and must never be taken in the developer's own swarm or cluster.
    for name in [name for name in os.environ if name.upper().startswith(("PINFOLD_", "TEMPORAL_", "OPENAI_"))]:
        del os.environ[name]
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
    measured: dict[str, list[Row | Stream]] = {}
    for name in options.names or (QUICK if options.quick else everything):
        print(f"Measuring {name}", file=sys.stderr)
        measured[name] = _measure(name, options.size, options.quick)
        for each in measured[name] if options.json else ():
            print(json.dumps({**asdict(each), "ratio": each.ratio, "within_target": each.within_target}), flush=True)

    for group, names in GROUPS.items():
        if options.publish and measured.keys() >= set(names):
            reporting.publish(group, [each for name in names for each in measured[name]])
    figures = [each for of_one in measured.values() for each in of_one]
    print(
        json.dumps({each.name: round(each.ratio, 3) for each in figures})
        if options.json
        else reporting.markdown(figures)
    )
    return int(options.strict and not all(each.within_target for each in figures))


def _measure(name: str, size: int | None, is_quick: bool) -> list[Row | Stream]:
    # Imported only now, so that no framework is loaded while a decision is timed.
    shared = next((module for module, names in SHARED.items() if name in names), None)
    benchmark = importlib.import_module(f"benchmarks.{shared or name}")
    measure = getattr(benchmark, name if shared else "measure")
    # Where a swarm would be. The system's temporary folder may be in memory, where syncing is free.
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=Path.cwd()) as folder:
        found = measure(Path(folder), size or (benchmark.QUICK_SAMPLES if is_quick else benchmark.SAMPLES))
    return found if isinstance(found, list) else [found]


if __name__ == "__main__":
    sys.exit(main())
