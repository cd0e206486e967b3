"""What `up`, `worker` and `run` share as processes that host an app: applying it, logging, and signals."""

import asyncio
import logging
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter

from pinfold.app.app import App
from pinfold.cli import collector
from pinfold.cli.output import Output
from pinfold.swarm.swarm import Swarm
from pinfold.worker.loading import located

T = TypeVar("T")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def apply_first(out: Output, swarm: Swarm, app: App | None) -> None:
    if app:
        applied = swarm.apply(app)
        for change in (*applied.changes, *(applied.notes if applied.changes else ())):
            out.note(f"{applied.app}: {change}")
        for warning in applied.warnings:
            out.warn(warning)


def until_stopped(out: Output, work: Coroutine[Any, Any, T]) -> T | None:
    """Runs `work`. SIGINT or SIGTERM cancels it, which gives None, and a second signal ends the process at once."""
    collector.imports_are_over()
    _tame_logs(out)
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        task = loop.create_task(work)

        def stop() -> None:
            for number in _STOP_SIGNALS:
                loop.remove_signal_handler(number)
                signal.signal(number, signal.SIG_DFL)
            task.cancel()

        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, stop)
        try:
            return loop.run_until_complete(task)
        except asyncio.CancelledError:
            return None


class _OneLine(logging.Handler):
    def __init__(self, out: Output) -> None:
        super().__init__()
        self._out = out
        self._last_line: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        try:
            error = record.exc_info[1] if record.exc_info else None
            line = f"{record.getMessage()}: {located(error)}" if error else record.getMessage()
            # Temporal says the same thing at every retry of a workflow task.
            if line != self._last_line or not record.name.startswith("temporalio"):
                self._out.alert(record.levelname.lower(), line, "yellow")
            self._last_line = line
        except Exception:
            self.handleError(record)


def _tame_logs(out: Output) -> None:
    """Temporal warns of every failed attempt, and the run's receipts and result already tell of those."""
    logging.basicConfig(handlers=[_OneLine(out)])
    logging.getLogger("temporalio").setLevel(logging.ERROR)
    quiet = TelemetryConfig(logging=LoggingConfig(TelemetryFilter(core_level="ERROR", other_level="ERROR")))
    Runtime.set_default(Runtime(telemetry=quiet), error_if_already_set=False)
