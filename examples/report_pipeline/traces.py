"""The SDK's tracing, turned on and written to a file, so that nothing is sent to OpenAI."""

import json
from pathlib import Path
from typing import Any

from agents import set_trace_processors, set_tracing_disabled
from agents.tracing.processor_interface import TracingExporter
from agents.tracing.processors import BatchTraceProcessor


class _JsonLines(TracingExporter):
    def __init__(self, file: Path) -> None:
        self._file = file

    def export(self, items: list[Any]) -> None:
        with self._file.open("a") as lines:
            lines.writelines(json.dumps(item.export(), default=str) + "\n" for item in items)


def trace_to(file: Path) -> None:
    set_trace_processors([BatchTraceProcessor(_JsonLines(file))])
    set_tracing_disabled(False)
