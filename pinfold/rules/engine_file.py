"""Reads `engine.yaml`, and refuses any rule that could not work as its author meant."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from pinfold.model.constitution import Source
from pinfold.model.engine import EnforcementRule, Engine
from pinfold.model.errors import Invalid, LimitExceeded, nearest
from pinfold.model.receipt import ReceiptKind
from pinfold.model.verdict import CONSTITUTION_REASONS, DenyReason
from pinfold.rules import approvals, budgets, labels, tags, webhooks
from pinfold.rules.engine_advice import RULES, UNSUPPORTED, explain, explain_syntax
from pinfold.rules.known import Known, Place

_KEYWORD_FIELDS = frozenset({"receipt_kind", "deny_reason", "group_by", "severity"})
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_DEEPEST = 16
_MOST_VALUES = 100_000
# YAML allows a tab after a colon or a dash, and before a comment or a line's end, but ruamel.yaml does not.
_SEPARATING_TABS = re.compile(r"(?<=[:,-])[ \t]++|(?<![ \t])[ \t]++(?=#|$)", re.MULTILINE)
_REASONS_BY_KIND = {
    ReceiptKind.CONSTITUTION_DENY: CONSTITUTION_REASONS,
    ReceiptKind.CAPABILITY_DENY: frozenset(DenyReason) - CONSTITUTION_REASONS,
}
_REASONS_WITH_RULE_IDS = (
    None,
    DenyReason.FORBID_RULE_MATCHED,
    DenyReason.EVALUATION_ERROR,
    DenyReason.FACT_UNAVAILABLE,
)
_KINDS_WITHOUT_AGENT = (ReceiptKind.APP_APPLY, ReceiptKind.CONSTITUTION_ACTIVATE)


def parse_engine(engine: Source) -> Engine:
    """For text that was accepted at activation."""
    return _Document(engine).engine()


def check_engine(
    source: Source,
    forbid_ids: Collection[str],
    tools: Mapping[str, Mapping[str, Any]] | None = None,
    approval_roles: Collection[str] = (),
) -> Engine:
    document = _Document(source)
    engine = document.engine()
    known_ids = frozenset(forbid_ids)
    names = set()
    for position, rule in enumerate(engine.enforcement_rules):
        if rule.name in names:
            what = f"another rule is already named {rule.name!r}"
            raise document.fault((RULES, position, "name"), what, "Give each rule its own name.")
        names.add(rule.name)
        for place, what, advice in _faults(rule, known_ids, bool(approval_roles)):
            raise document.fault((RULES, position, *place), what, advice)
    known = Known(known_ids, tools or {}, approval_roles)
    for section in (tags, labels, budgets, approvals, webhooks):
        for fault in section.faults(engine, known):
            raise document.fault(*fault)
    return engine


def _faults(rule: EnforcementRule, forbid_ids: Collection[str], asks: bool) -> Iterator[tuple[Place, str, str]]:
    trigger, at = rule.detect.trigger, ("detect", "trigger")
    kind, reason = trigger.receipt_kind, trigger.deny_reason
    if not rule.detect.time_window:
        yield ("detect", "time_window"), "a time_window of zero holds no receipts", "Give a duration such as 60s."
    if kind in _KINDS_WITHOUT_AGENT:
        yield (*at, "receipt_kind"), f"{kind} is the operator's receipt, and counts against no agent", ""
    if reason and reason not in _REASONS_BY_KIND.get(kind, ()):
        carrier = next(each for each, reasons in _REASONS_BY_KIND.items() if reason in reasons)
        yield (*at, "deny_reason"), f"{kind} never has the reason {reason}", f"Use receipt_kind: {carrier}."
    if trigger.forbid_rule_id and kind != ReceiptKind.CONSTITUTION_DENY:
        advice = f"Use receipt_kind: {ReceiptKind.CONSTITUTION_DENY}."
        yield (*at, "forbid_rule_id"), f"{kind} never names a rule", advice
    if trigger.forbid_rule_id and reason not in _REASONS_WITH_RULE_IDS:
        yield (*at, "forbid_rule_id"), f"a denial for {reason} never names a rule", "Leave out one of the two."
    compliance = rule.quarantine.compliance_check if rule.quarantine else None
    for place, rule_id in (
        ((*at, "forbid_rule_id"), trigger.forbid_rule_id),
        (("quarantine", "compliance_check", "no_more_of"), compliance.no_more_of if compliance else None),
    ):
        if rule_id and rule_id not in forbid_ids:
            advice = f"{nearest(rule_id, forbid_ids)} One with @approval asks, and so is never broken.".strip()
            yield (
                place,
                f"no forbid in the policy has the @id {rule_id!r}",
                advice if asks else nearest(rule_id, forbid_ids),
            )


@dataclass(frozen=True)
class _Node:
    """A YAML value with its line. Scalars stay text, so that the field decides what `no` or `010` means."""

    value: "str | list[_Node] | dict[str, _Node] | None"
    line: int
    size: int = 1
    height: int = 0

    def plain(self, key: str = "") -> Any:
        if isinstance(self.value, dict):
            return {name: node.plain(name) for name, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value.strip().lower() if self.value and key in _KEYWORD_FIELDS else self.value


class _Document:
    """Built from the parser's events, so that depth and aliases are refused before anything is expanded."""

    def __init__(self, source: Source) -> None:
        self.name = source.name
        self.anchors: dict[str, _Node] = {}
        self.values = 0
        self.root = self._read(source.text)

    def engine(self) -> Engine:
        fields = self.root.plain()
        if not isinstance(fields, dict):
            raise self.fault((), "the file must be a mapping", f"Start it with `{RULES}:`.")
        fields.pop("schema_version", None)
        for key in UNSUPPORTED:
            if fields.pop(key, None):
                raise self.fault((key,), f"{key} are not supported", "Remove them, or leave the list empty.")
        fields = {name: value for name, value in fields.items() if value is not None or name not in Engine.model_fields}
        try:
            return Engine.model_validate(fields)
        except ValidationError as error:
            # A misspelt key is also reported as a missing one, which helps less.
            first = min(error.errors(), key=lambda each: (each["type"] == "missing", self._line(each["loc"])))
            raise self.fault(first["loc"], *explain(first)) from None

    def fault(self, place: Place, what: str, advice: str) -> Invalid:
        return self._invalid(self._line(place), what, advice)

    def _invalid(self, line: int, what: str, advice: str = "") -> Invalid:
        return Invalid(f"{self.name}:{line}: {what[:400]}", advice)

    def _line(self, place: Place) -> int:
        node = self.root
        for step in place:
            if isinstance(node.value, list) and isinstance(step, int):
                node = node.value[step]
            elif isinstance(node.value, dict) and isinstance(step, str):
                node = node.value.get(step, node)
        return node.line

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
            node = _Node(None if event.value in _NULLS and not event.style else event.value, line)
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
            raise LimitExceeded(what, "Use fewer rules, or fewer aliases within aliases.")
        if depth > _DEEPEST:
            what = f"{self.name}:{line}: there are more than {_DEEPEST} levels of nesting"
            raise LimitExceeded(what, "A rule needs at most five.")

    def _mapping(self, parts: list[_Node]) -> dict[str, _Node]:
        own: dict[str, _Node] = {}
        for key, node in zip(parts[::2], parts[1::2], strict=True):
            if not isinstance(key.value, str):
                raise self._invalid(key.line, "a key must be a name", "Quote text that starts with `{` or `[`.")
            if key.value in own:
                what = f"the key {key.value!r} is already given on line {own[key.value].line}"
                raise self._invalid(key.line, what, "Keep one of them. Each rule starts with a dash.")
            own[key.value] = _Node(node.value, key.line, node.size, node.height)
        if merge := own.pop("<<", None):
            for base in merge.value if isinstance(merge.value, list) else [merge]:
                if not isinstance(base.value, dict):
                    raise self._invalid(merge.line, "only a mapping can be merged with <<")
                for name, node in base.value.items():
                    own.setdefault(name, node)
        return own
