"""All that the command line prints. Results go to stdout and the rest to stderr, and no text can drive the terminal."""

import json
import os
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any, TextIO

import typer

from pinfold.model.showing import escaped

if TYPE_CHECKING:
    from logging import Logger

    from pydantic import BaseModel

_NARROWEST_WRAP = 24
_GAP = "  "


def as_text(value: Any, indent: int | None = None) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


class Output:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self._stdout = sys.stdout
        self._open_line: str | None = None
        self._logger: Logger | None = None

    def log_instead(self, logger: "Logger") -> None:
        """From now on notes and warnings go there, so that all of stderr has the log's format."""
        self._logger = logger

    def result(self, fields: Mapping[str, Any], *lines: str) -> None:
        """One object with --json, and otherwise `lines`."""
        if self.as_json:
            self.json(fields)
        else:
            for line in lines:
                self.say(line)

    def json(self, fields: Mapping[str, Any]) -> None:
        self._print(json.dumps(fields))

    def say(self, line: str) -> None:
        self._print(escaped(line))

    def paragraphs(self, text: str) -> None:
        self._print(escaped(text, keep="\n\t"))

    def table(self, headings: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
        """Nothing is cut short. In a terminal with room for it the last column wraps, and elsewhere a row is a line."""
        from rich.cells import cell_len, set_cell_size
        from rich.console import Console

        if not rows:
            self.note(if_empty)
            return
        cells = [[escaped(cell) for cell in row] for row in (headings, *rows)]
        widths = [max(map(cell_len, column)) for column in list(zip(*cells, strict=True))[:-1]]
        indent = sum(widths) + len(_GAP) * len(widths)
        room = Console(file=self._stdout).width - indent if self._stdout.isatty() else 0
        for number, (*first, last) in enumerate(cells):
            if room >= _NARROWEST_WRAP:
                last = f"\n{' ' * indent}".join(textwrap.wrap(last, room, break_on_hyphens=False))
            line = _GAP.join([*map(set_cell_size, first, widths), last]).rstrip(" ")
            self._print(line if number else _styled(self._stdout, line, "bold"))

    def listing(
        self, found: "Sequence[BaseModel]", headings: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str
    ) -> None:
        """One object a line with --json, and otherwise the table."""
        if self.as_json:
            for each in found:
                self.json(each.model_dump(mode="json"))
        else:
            self.table(headings, rows, if_empty)

    def note(self, line: str) -> None:
        self.end_quote()
        if self._logger:
            self._logger.info("%s", line)
        else:
            _write(sys.stderr, escaped(line))

    def quote(self, margin: str, words: str) -> None:
        """Text that arrives in pieces. Each of its lines has the margin, so none can pass for one of Pinfold's."""
        for piece in filter(None, re.split("(\n)", words.replace("\r\n", "\n"))):
            if self._open_line != margin:
                self.end_quote()
                _write(sys.stderr, escaped(margin), end="")
            _write(sys.stderr, escaped(piece, keep="\n\t"), end="")
            self._open_line = None if piece == "\n" else margin

    def end_quote(self) -> None:
        if self._open_line is not None:
            self._open_line = None
            _write(sys.stderr, "")

    def is_one_screen(self) -> bool:
        return self._stdout.isatty() and sys.stderr.isatty()

    def warn(self, line: str) -> None:
        if self._logger:
            self._logger.warning("%s", line)
        else:
            self.alert("warning", line, "yellow")

    def alert(self, label: str, line: str, colour: str) -> None:
        self.end_quote()
        _write(sys.stderr, f"{_styled(sys.stderr, f'{label}:', f'bold {colour}')} {escaped(line)}")

    @contextmanager
    def running_users_code(self) -> Iterator[None]:
        """With --json, whatever the app or a program that it starts would print goes to stderr."""
        with ExitStack() as undo:
            if self.as_json:
                undo.enter_context(redirect_stdout(sys.stderr))
            if self.as_json and self._stdout is sys.__stdout__:
                undo.callback(setattr, self, "_stdout", self._stdout)
                self._stdout = undo.enter_context(os.fdopen(os.dup(1), "w"))
                undo.callback(os.dup2, self._stdout.fileno(), 1)
                os.dup2(2, 1)
            yield

    def _print(self, line: str) -> None:
        if not _write(self._stdout, line):
            raise typer.Exit


def _write(stream: TextIO, line: str, end: str = "\n") -> bool:
    """False once the reader has gone, as `head` does."""
    try:
        stream.write(line + end)
        stream.flush()
    except BrokenPipeError:
        # Python flushes again as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return False
    return True


def _styled(stream: TextIO, text: str, style: str) -> str:
    if not stream.isatty():
        return text
    from rich.console import Console
    from rich.style import Style

    console = Console(file=stream)
    return Style.parse(style).render(text) if console.color_system and not console.no_color else text
