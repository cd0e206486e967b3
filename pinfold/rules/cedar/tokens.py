"""Splits policy text into statements of tokens, each with its line. Cedar's own errors carry no position."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

# Comments, strings and spaces end exactly where Cedar ends them, or text could hide from the check on depth.
_TOKEN = re.compile(
    r"""
    (?P<skipped> [^\S\x1c-\x1f]+ | //[^\n\r]* )
    | "(?: [^"\\]++ | \\. )*+"
    | (?P<unclosed> "(?s:.*) )
    | \??[A-Za-z_][A-Za-z0-9_]* | [0-9]+(?:\.[0-9]+)? | :: | [=!<>]= | && | \|\| | .
    """,
    re.VERBOSE,
)


class Token(NamedTuple):
    text: str
    line: int


@dataclass(frozen=True)
class Statement:
    """One rule with its annotations, up to its semicolon."""

    text: str
    tokens: list[Token]

    @property
    def line(self) -> int:
        return self.tokens[0].line

    def lines_of(self, *words: str) -> Iterator[tuple[str, int]]:
        """For each place where these tokens follow each other, quoted or not: the token before, and the line."""
        texts = [token.text.strip('"') for token in self.tokens]
        for start, text in enumerate(texts):
            if text == words[0] and tuple(texts[start : start + len(words)]) == words:
                yield texts[start - 1] if start else "", self.tokens[start].line

    def line_of(self, *words: str) -> int:
        """The first of `lines_of`, or else the statement's first line."""
        return next((line for _, line in self.lines_of(*words)), self.line)


class Fault(Exception):
    """What is wrong with a statement. Whoever catches it knows the file."""

    def __init__(self, line: int, what: str, advice: str = "") -> None:
        super().__init__(what)
        self.line = line
        self.what = what
        self.advice = advice


def split_statements(text: str) -> Iterator[Statement]:
    tokens: list[Token] = []
    line = 1
    start = end = 0
    for match in _TOKEN.finditer(text):
        word = match[0]
        if match.lastgroup == "unclosed":
            # A quote left open pairs up with the next one, so the first string that spans lines is the likelier cause.
            opened = next((token.line for token in tokens if "\n" in token.text), line)
            raise Fault(opened, "a string is not closed", 'End it with a double quote (").')
        if match.lastgroup is None:
            start, end = start if tokens else match.start(), match.end()
            tokens.append(Token(word, line))
            if word == ";":
                yield Statement(text[start:end], tokens)
                tokens = []
        line += word.count("\n")
    if tokens:
        yield Statement(text[start:end], tokens)
