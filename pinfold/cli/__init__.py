"""The command line. A command imports what it needs when it runs, so that help and the simple commands start fast."""

import io
import itertools
import sys
from collections.abc import Sequence

import typer

from pinfold.cli import collector
from pinfold.cli.commands import commands
from pinfold.cli.failures import report
from pinfold.cli.output import Output


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit code. Without `arguments`, the process is this command's alone."""
    if arguments is None:
        collector.expect_imports()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return typer.main.get_command(commands).main(arguments, "pinfold", standalone_mode=False) or 0
    except Exception as error:
        # Read from the arguments, since a usage error leaves no parsed options.
        as_json = "--json" in itertools.takewhile(lambda argument: argument != "--", arguments)
        return report(Output(as_json), error)
