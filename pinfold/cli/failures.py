"""How a failure is told, and the exit code that it gets."""

import traceback
from contextlib import suppress
from typing import Any

import typer

from pinfold.cli.output import Output

FAILED = 1
USAGE = 2
DENIED = 3
INTERRUPTED = 130


def report(out: Output, error: Exception, **context: Any) -> int:
    """Tells of `error` on stderr, and with --json also as an object that starts with `context`."""
    if isinstance(error, typer.TyperException):
        return _misuse(out, error)
    from pinfold.model.errors import ApprovalPending, Denied, PinfoldError, error_text

    if isinstance(error, Denied):
        out.alert(f"denied ({error.deny_reason})", error.message, "red")
        _object(out, **context, deny_reason=error.deny_reason, message=error.message, rule_ids=error.rule_ids)
        return DENIED
    if isinstance(error, ApprovalPending):
        _tell(out, error.message, error.advice, **context, approval=error.approval)
    elif isinstance(error, PinfoldError):
        _tell(out, error.message, error.advice, **context)
    elif isinstance(error, OSError):
        _tell(out, f"{error.filename}: {error.strerror}" if error.filename else error_text(error), "", **context)
    else:
        for line in "".join(traceback.format_exception(error)).splitlines():
            out.note(line)
        _tell(out, error_text(error), "This is a fault in Pinfold. Please report it with the lines above.", **context)
    return FAILED


def _misuse(out: Output, error: typer.TyperException) -> int:
    context, message = getattr(error, "ctx", None), error.format_message()
    if context and message == context.get_help():  # A group was named without any of its commands.
        for line in message.splitlines():
            out.note(line)
    else:
        _tell(out, message, f"See `{context.command_path if context else 'pinfold'} --help`.")
    return USAGE


def _tell(out: Output, message: str, advice: str, **context: Any) -> None:
    out.alert("error", message, "red")
    if advice:
        out.note(advice)
    _object(out, **context, error=message, advice=advice)


def _object(out: Output, **fields: Any) -> None:
    # A closed pipe must not turn a failure into a success.
    with suppress(typer.Exit):
        out.result(fields)
