"""Finds the line of an error that Cedar reports without one, by asking it about ever shorter parts of the rule."""

from bisect import bisect_left
from collections.abc import Callable

from pinfold.rules.cedar.tokens import Statement

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_JOINTS = frozenset({"&&", "||", "when", "unless"})


def first_failing_line(statement: Statement, fails: Callable[[str], bool]) -> int:
    """For an error that Cedar reports as soon as it reads the token."""
    lines = statement.text.split("\n")
    return statement.line + bisect_left(range(1, len(lines)), True, key=lambda end: fails("\n".join(lines[:end])))


def first_failing_condition(statement: Statement, fails: Callable[[str], bool]) -> Statement:
    """For an error that needs a whole rule: the tokens between the `&&`, `||`, `when` or `unless` around it."""
    words = [token.text for token in statement.tokens]
    cuts: list[tuple[int, str]] = []
    closers: list[str] = []
    open_ifs = 0
    for position, word in enumerate(words):
        open_ifs += (word == "if") - (word == "else")
        if word in _CLOSERS:
            closers.append(_CLOSERS[word])
        elif closers and word == closers[-1]:
            closers.pop()
        elif word in _JOINTS and not open_ifs:
            cuts.append((position, "".join(reversed(closers))))
    found = bisect_left(cuts, True, key=lambda cut: fails(f"{' '.join(words[: cut[0]])}{cut[1]};"))
    start = cuts[found - 1][0] + 1 if found else 0
    start += words[start : start + 1] == ["{"]
    tokens = statement.tokens[start : cuts[found][0] if found < len(cuts) else None]
    return Statement(" ".join(token.text for token in tokens), tokens) if tokens else statement
