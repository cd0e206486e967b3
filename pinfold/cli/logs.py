"""The log of a process that serves: warnings in words or, by option, those and every decision as JSON."""

import json
import logging
import sys
from datetime import UTC, datetime

from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter

from pinfold.cli.output import Output
from pinfold.gate.observing import Observation
from pinfold.model.settings import Settings
from pinfold.model.times import format_time
from pinfold.worker.loading import located

_decisions = logging.getLogger("pinfold.decisions")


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


class _AsJson(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": format_time(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "pinfold", {}),
        }
        return json.dumps(fields | ({"error": self.formatException(record.exc_info)} if record.exc_info else {}))


def are_json() -> bool:
    return Settings.load().log_format == "json"


def set_up(out: Output) -> None:
    """Temporal warns of every failed attempt, and the run's receipts and result already tell of those."""
    handler: logging.Handler = _OneLine(out)
    forwarding = None
    if are_json():
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(_AsJson())
        logging.getLogger("pinfold").setLevel(logging.INFO)
        logging.captureWarnings(True)
        out.log_instead(logging.getLogger("pinfold"))
        forwarding = LogForwardingConfig(logging.getLogger("temporalio.core"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("temporalio").setLevel(logging.ERROR)
    quiet = LoggingConfig(TelemetryFilter(core_level="ERROR", other_level="ERROR"), forwarding)
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=quiet)), error_if_already_set=False)


def log_decision(seen: Observation) -> None:
    _decisions.info(
        "%s %s", seen.kind, seen.outcome, extra={"pinfold": {**seen.fields(), "seconds": round(seen.seconds, 6)}}
    )
