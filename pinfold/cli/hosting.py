"""What `up`, `worker` and `run` share as processes that host an app: applying it, logging, and signals."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

from pinfold.app.app import App
from pinfold.app.catalog import Catalog
from pinfold.cli import collector, logs
from pinfold.cli.output import Output
from pinfold.swarm.apply import apply
from pinfold.swarm.swarm import Swarm, core_of

T = TypeVar("T")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def apply_first(out: Output, swarm: Swarm, app: App | None) -> Catalog | None:
    """Returns the catalog that was applied, so that the worker has the very tools that were recorded."""
    if app is None:
        return None
    applied = apply(core_of(swarm), app, catalog := app.catalog())
    for change in (*applied.changes, *(applied.notes if applied.changes else ())):
        out.note(f"{applied.app}: {change}")
    for warning in applied.warnings:
        out.warn(warning)
    return catalog


def until_stopped(out: Output, work: Coroutine[Any, Any, T]) -> T | None:
    """Runs `work`. SIGINT or SIGTERM cancels it, which gives None, and a second signal ends the process at once."""
    collector.imports_are_over()
    logs.set_up(out)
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
