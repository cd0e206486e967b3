"""Reads a YAML file that a user wrote, and names the line of any fault in it."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from pinfold.model.constitution import Source
from pinfold.model.errors import Invalid, LimitExceeded, nearest
from pinfold.rules.known import Place
from pinfold.rules.yaml_advice import explain, explain_syntax

M = TypeVar("M", bound=BaseModel)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_DEEPEST = 16
_MOST_VALUES = 100_000
# YAML allows a tab after a colon or a dash, and before a comment or a line's end, but ruamel.yaml does not.
_SEPARATING_TABS = re.compile(r"(?<=[:,-])[ \t]++|(?<![ \t])[ \t]++(?=#|$)", re.MULTILINE)


class Bare(str):
    """A scalar without quotes, which may stand for a number or a truth value."""


@dataclass(frozen=True)
class _Node:
    """A YAML value with its line. Scalars stay text, so that the field decides what `no` or `010` means."""

    value: "str | list[_Node] | dict[str, _Node] | None"
    line: int
    size: int = 1
    height: int = 0

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {str(name): node.plain() for name, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value


class YamlFile:
    """Built from the parser's events, so that depth and aliases are refused before anything is expanded."""

    def __init__(self, source: Source) -> None:
        self.name = source.name
        self._text = source.text
        self.anchors: dict[str, _Node] = {}
        self.values = 0
        self.root = self._read(source.text)

    def mapping(self, first_key: str) -> dict[str, Any]:
        fields = self.root.plain()
        if not isinstance(fields, dict):
            raise self.fault((), "the file must be a mapping", f"Start it with `{first_key}:`.")
        return fields

    def validated(self, model: type[M], fields: dict[str, Any], ignored: Sequence[str] = ()) -> M:
        """`ignored` are the other keys that the file may have."""
        fields = {name: value for name, value in fields.items() if value is not None or name not in model.model_fields}
        try:
            return model.model_validate(fields)
        except ValidationError as error:
            # A misspelt key is also reported as a missing one, which helps less.
            first = min(error.errors(), key=lambda each: (each["type"] == "missing", self.line(each["loc"])))
            raise self.fault(first["loc"], *explain(first, model, ignored)) from None

    def fault(self, place: Place, what: str, advice: str) -> Invalid:
        return self._invalid(self.line(place), what, advice)

    def _invalid(self, line: int, what: str, advice: str = "") -> Invalid:
        return Invalid(f"{self.name}:{line}: {what[:400]}", advice)

    def line(self, place: Place) -> int:
        node = self.root
        for step in place:
            if isinstance(node.value, list) and isinstance(step, int):
                node = node.value[step]
            elif isinstance(node.value, dict) and isinstance(step, str):
                node = node.value.get(step, node)
        return node.line

    def excerpt(self, place: Place) -> tuple[int, str]:
        """The line at which an entry starts, and its text."""
        first, lines = self.line(place), self._text.split("\n")
        depth = _indent(lines[first - 1])
        inner = takewhile(lambda line: not line.strip() or _indent(line) > depth, lines[first:])
        return first, textwrap.dedent("\n".join([lines[first - 1], *inner])).rstrip()

    def _read(self, text: str) -> _Node:
        text = _SEPARATING_TABS.sub(lambda spaces: spaces[0].replace("\t", " "), text)
        documents = []
        try:
            stream = YAML(typ="safe", pure=True).parse(text)
            for event in stream:
                if isinstance(event, events.NodeEvent) and (node := self._node(event, stream, 0)).value is not None:
                    documents.append(node)
        except MarkedYAMLError as error:
            raise self._invalid(*explain_syntax(error, text)) from None
        except ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise self._invalid(line, "a control character is not allowed", "Save the file as UTF-8.") from None
        except (ValueError, OverflowError, AssertionError):
            line = text.count("\n", 0, max(text.find("\\U"), 0)) + 1
            raise self._invalid(line, "a \\U escape or the %YAML version is out of range") from None
        if len(documents) > 1:
            raise self._invalid(documents[1].line, "a second document begins", "Remove the `---` before it.")
        return documents[0] if documents else _Node({}, 1)

    def _node(self, event: Any, stream: Iterator[Any], depth: int) -> _Node:
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            return self._alias(event.anchor, line, depth)
        self._check_limits(1, depth, line)
        if event.tag and not re.fullmatch(r"tag:yaml.org,2002:(str|int|float|bool|seq|map)", event.tag):
            raise self._invalid(line, f"the tag {event.tag!r} is not supported", "Quote text that starts with `!`.")
        if isinstance(event, events.ScalarEvent):
            node = _Node(event.value if event.style else None if event.value in _NULLS else Bare(event.value), line)
        else:
            parts = []
            while not isinstance(inner := next(stream), events.CollectionEndEvent):
                parts.append(self._node(inner, stream, depth + 1))
            value = self._mapping(parts) if isinstance(event, events.MappingStartEvent) else parts
            height = 1 + max((part.height for part in parts), default=0)
            node = _Node(value, line, 1 + sum(part.size for part in parts), height)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def _alias(self, anchor: str, line: int, depth: int) -> _Node:
        if (node := self.anchors.get(anchor)) is None:
            raise self._invalid(line, f"no anchor &{anchor} ends before this line", nearest(anchor, self.anchors))
        self._check_limits(node.size, depth + node.height, line)
        return node

    def _check_limits(self, added_values: int, depth: int, line: int) -> None:
        self.values += added_values
        if self.values > _MOST_VALUES:
            what = f"{self.name}:{line}: there are more than {_MOST_VALUES:,} values, with aliases written out"
            raise LimitExceeded(what, "Use fewer entries, or fewer aliases within aliases.")
        if depth > _DEEPEST:
            what = f"{self.name}:{line}: there are more than {_DEEPEST} levels of nesting"
            raise LimitExceeded(what, "Flatten it.")

    def _mapping(self, parts: list[_Node]) -> dict[str, _Node]:
        own: dict[str, _Node] = {}
        for key, node in zip(parts[::2], parts[1::2], strict=True):
            if not isinstance(key.value, str):
                raise self._invalid(key.line, "a key must be a name", "Quote text that starts with `{` or `[`.")
            if key.value in own:
                what = f"the key {key.value!r} is already given on line {own[key.value].line}"
                raise self._invalid(key.line, what, "Keep one of them. Each entry of a list starts with a dash.")
            own[key.value] = _Node(node.value, key.line, node.size, node.height)
        if merge := own.pop("<<", None):
            for base in merge.value if isinstance(merge.value, list) else [merge]:
                if not isinstance(base.value, dict):
                    raise self._invalid(merge.line, "only a mapping can be merged with <<")
                for name, node in base.value.items():
                    own.setdefault(name, node)
        return own


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
