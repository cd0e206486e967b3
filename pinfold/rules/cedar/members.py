"""Finds the tags and labels that a policy spells out."""

from collections.abc import Collection, Iterator
from itertools import takewhile

from pinfold.rules.cedar.tokens import split_statements

_TESTS = ("contains", "containsAny", "containsAll")


def members_asked_for(text: str, attributes: Collection[str]) -> Iterator[tuple[str, str, int]]:
    """The attribute, string and line, for each `context.ATTRIBUTE.contains…(…)` that is given only plain strings.

    Takes a policy that Cedar has accepted.
    """
    for statement in split_statements(text) if any(attribute in text for attribute in attributes) else ():
        tokens = statement.tokens
        for start in (index for index, token in enumerate(tokens) if token.text == "context"):
            match [token.text for token in tokens[start + 1 : start + 6]]:
                case [".", attribute, ".", test, "("] if attribute in attributes and test in _TESTS:
                    literal = list(takewhile(lambda token: token.text[0] in '"[],', tokens[start + 6 :]))
                    if tokens[start + 6 + len(literal)].text == ")":
                        for quoted, line in literal:
                            if quoted[0] == '"' and "\\" not in quoted:
                                yield attribute, quoted[1:-1], line
