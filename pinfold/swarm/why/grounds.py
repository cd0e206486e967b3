"""The rules behind a decision, and the values that they read."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pinfold.model.receipt import ReceiptKind
from pinfold.model.showing import exactly
from pinfold.model.story import Fact, RuleText
from pinfold.model.summaries import listed, summary
from pinfold.model.verdict import DenyReason
from pinfold.rules.budgets import in_words
from pinfold.rules.cedar.reads import attributes_read
from pinfold.rules.constitution import Question, Rule
from pinfold.rules.known import Place
from pinfold.rules.yaml_file import YamlFile
from pinfold.store import tables
from pinfold.store.transaction import Transaction
from pinfold.swarm.recorded import Decision, Parsed, Placed, questions_in
from pinfold.swarm.why import threads
from pinfold.swarm.why.judgement import clipped

_MOST_RULES = 8
_MOST_FACTS = 40
_MOST_RECIPIENTS = 3
_TAG_REFUSALS = (DenyReason.TAG_NOT_ATTESTED, DenyReason.TAG_RESERVED)
_SOURCES = {
    "args": "the call's arguments",
    "on_behalf_of": "whoever started the run",
    "capability_id": "the capability that was presented",
    "current_time_unix_ns": "the gate's clock",
    "current_wall_clock": "the gate's clock",
}
_AGENT_SOURCES = {"roles": "set by the operator", "passport_tier": "set by the operator", "reputation": "its record"}


def engine_entry(parsed: Parsed, version: int, place: Place, name: str, part: str) -> RuleText:
    line, text = YamlFile(parsed.files.sources[1]).excerpt(place)
    return RuleText(id=name, part=part, version=version, file=parsed.files.engine_file, line=line, text=text)


class Grounds:
    def __init__(self, tx: Transaction, decision: Decision, parsed: Parsed) -> None:
        self._tx, self._decision, self._evidence, self._parsed = tx, decision, decision.evidence, parsed
        self._version = decision.evidence["constitution_version"]
        cedar_input = tables.find_content(tx, decision.evidence.get("input_digest", ""))
        self.is_erased = cedar_input is None and "input_digest" in decision.evidence
        self._questions = questions_in(cedar_input) if cedar_input else []
        self._rules = self._deciding()[:_MOST_RULES]

    def rules(self) -> Iterator[RuleText]:
        evidence, engine, file = self._evidence, self._parsed.engine, self._parsed.files.policy_file
        for rule in self._rules:
            yield RuleText(
                id=rule.id, part=self._part(rule), version=self._version, file=file, line=rule.line, text=rule.text
            )
        if budget := evidence.get("budget"):
            yield engine_entry(self._parsed, self._version, ("budgets", budget), budget, "refused it")
        claimed = self._decision.request.get("tags", [evidence.get("tag")])
        tags = claimed if evidence.get("deny_reason") in _TAG_REFUSALS else ()
        read = any(read.path[:1] == ("tags",) for rule in self._rules for read in rule.reads)
        for tag in dict.fromkeys([*tags, *(evidence.get("derived_tags", ()) if read else ())]):
            if tag in engine.tags:
                yield engine_entry(self._parsed, self._version, ("tags", tag), tag, "says who gives the tag")

    def facts(self) -> list[Fact]:
        found = dict.fromkeys(fact for question in self._telling() for fact in self._read_in(question))
        return list(found)[:_MOST_FACTS]

    def _deciding(self) -> list[Rule]:
        rules, named = (
            self._parsed.policy.rules,
            [*self._evidence.get("rule_ids", ()), *self._evidence.get("permitted_by", ())],
        )
        if self._evidence.get("deny_reason") == DenyReason.NO_PERMIT and self._questions:
            return [rule for rule in rules if rule.permits and rule.concerns(self._questions[0].action["id"])]
        return sorted((rule for rule in rules if rule.id in named), key=lambda rule: rule.permits)

    def _part(self, rule: Rule) -> str:
        reason = self._evidence.get("deny_reason")
        if reason in (DenyReason.EVALUATION_ERROR, DenyReason.FACT_UNAVAILABLE):
            return "could not be evaluated"
        if rule.permits:
            return "does not apply to it" if reason else "permits it"
        return "forbids it" if rule.approval is None else f"asks the role {rule.approval}"

    def _telling(self) -> list[Question]:
        """Of a send to many, those that were refused."""
        refused = [question for question in self._questions if self._parsed.policy.judge(question)]
        return (refused or self._questions)[:_MOST_RECIPIENTS]

    def _read_in(self, question: Question) -> Iterator[Fact]:
        paths = {read.path for rule in self._rules for read in rule.reads}
        paths |= {("budgets", self._evidence["budget"])} if "budget" in self._evidence else set()
        for path in sorted({(name,) for name in question.context} if () in paths else paths):
            if path[0] in ("labels", "foreign_labels"):
                yield from self._labels(path[0], question.context.get(path[0], ()))
            else:
                yield Fact(
                    name=".".join(("context", *path)), value=_value_at(question, path), source=self._source(path)
                )
        entities = {
            json.dumps(each["uid"], sort_keys=True): each["attrs"] for each in map(json.loads, question.entities)
        }
        for variable, name in sorted({read for rule in self._rules for read in attributes_read(rule.tree)}):
            uid = getattr(question, variable)
            if name in (attributes := entities.get(json.dumps(uid, sort_keys=True), {})):
                is_agent = uid["type"].endswith("Agent")
                source = f"{uid['id']}: {_AGENT_SOURCES.get(name, 'its passport')}" if is_agent else "the capability"
                yield Fact(name=f"{variable}.{name}", value=exactly(_plain(attributes[name])), source=source)

    def _source(self, path: Sequence[str]) -> str:
        if path[0] == "tags":
            return self._source_of_tags()
        if path[0] == "facts" and len(path) > 1:
            return f"the app's provider {path[1]}, asked for this request"
        if path[0] == "budgets" and len(path) > 1 and (budget := self._parsed.engine.budgets.get(path[1])):
            return f"the gate's count, with this request: {in_words(budget)}"
        return _SOURCES.get(path[0], "the request")

    def _source_of_tags(self) -> str:
        if "tool" in self._decision.request:
            return "the tool's declaration"
        evidence, attested = self._evidence, {each["tag"]: each["by"] for each in self._evidence.get("attested", ())}
        given = {
            f"claimed by {self._decision.at.receipt.agent}": [
                t for t in self._decision.request.get("tags", ()) if t not in attested
            ],
            **{f"attested by {listed(by) or 'nobody'}": [tag] for tag, by in attested.items()},
            "derived by the gate": evidence.get("derived_tags"),
            "undecided, so tried both ways": evidence.get("undecided_tags"),
        }
        return (
            "; ".join(f"{listed(tags)} {how}" for how, tags in given.items() if tags) or "none was claimed or derived"
        )

    def _labels(self, name: str, labels: Sequence[str]) -> Iterator[Fact]:
        at, held = self._decision.at, [label for label in labels if not label.endswith("*")]
        if not held:
            yield Fact(name=f"context.{name}", value="[]", source="what the run had read")
        earlier: list[Placed] = threads.of_run(self._tx, at.receipt.run, at.position) if held and at.receipt.run else []
        for label in held:
            giver = next((each for each in earlier if label in each.receipt.evidence.get("adds_labels", ())), None)
            if giver and giver.receipt.kind is ReceiptKind.RUN_START:
                source = "the message that started the run"
            else:
                source = summary(giver.receipt) if giver else "the agent itself, a reply, a handoff or an earlier turn"
            yield Fact(name=f"context.{name}", value=exactly(label), source=source, receipt=giver and giver.id)


def _value_at(question: Question, path: Sequence[str]) -> str:
    if any(tuple(path[: len(spoilt)]) == spoilt for spoilt in question.unreadable):
        return "a value that Cedar cannot hold"
    value: Any = question.context
    for name in path:
        if not (isinstance(value, dict) and name in value):
            was_asked = path[0] != "facts" or len(path) < 2 or (question.asked or {}).get(path[1])
            return "absent" if was_asked else "not looked up" if was_asked is None else "the provider failed"
        value = value[name]
    if isinstance(value, dict) and "__extn" in value:
        return str(_plain(value))
    return clipped(exactly(_plain(value)))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        if "__extn" in value:
            return value["__extn"]["arg"].rstrip("0").removesuffix(".")
        return {name: _plain(part) for name, part in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value
