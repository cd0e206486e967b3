"""python -m benchmarks.workloads KIND FUNCTION [ADDRESS QUEUE] serves one of the comparisons."""

import asyncio
import importlib
import sys

kind, function, *arguments = sys.argv[1:]
asyncio.run(getattr(importlib.import_module(f"benchmarks.workloads.{kind}"), function)(*arguments))
