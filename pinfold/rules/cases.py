"""Puts a file of cases to a constitution."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from pinfold.model.amounts import EXACT, ZERO
from pinfold.model.budgets import Measure
from pinfold.model.case_file import Case, CaseAgent, CaseCapability, CaseFile, CaseReport, CaseResult, Expectation
from pinfold.model.constitution import Source, ToolRecord
from pinfold.model.content import Content
from pinfold.model.engine import Engine
from pinfold.model.errors import Invalid, nearest
from pinfold.model.facts import Answer, FactRecord
from pinfold.model.identity import AdmissionMode
from pinfold.model.labels import family
from pinfold.rules.budgets import cost
from pinfold.rules.case_values import typed, with_defaults
from pinfold.rules.cedar import questions
from pinfold.rules.cedar.shapes import Record, Shape, Untyped
from pinfold.rules.cedar.signatures import recorded_shape
from pinfold.rules.constitution import Policy, Question, applicable
from pinfold.rules.deriving import Tagging, attested_tags, tag_envelope
from pinfold.rules.facts import AgentFacts, CapabilityFacts, Situation
from pinfold.rules.reading import Reading
from pinfold.rules.trials import Ruling, Trial, try_out
from pinfold.rules.yaml_file import YamlFile

_ANY_ID = "0" * 64
_OWN_KEYS = {
    "call": {"args", "facts", "spent"},
    "send": {"payload", "performative", "payload_schema_id", "tags", "attested", "facts", "spent"},
    "issue": set(),
    "attenuate": set(),
    "revoke": set(),
}


@dataclass(frozen=True)
class World:
    """What an app or a swarm says of the names in the cases."""

    agents: Mapping[str, CaseAgent]
    tools: Sequence[ToolRecord] = ()
    facts: Sequence[FactRecord] = ()


def run_cases(source: Source, policy: Policy, engine: Engine, world: World, now: datetime) -> CaseReport:
    """Raises `Invalid` for a case that makes no sense, since it could otherwise pass for the wrong reason."""
    file = YamlFile(source)
    declared = file.validated(CaseFile, file.mapping("cases"))
    if not declared.cases:
        raise file.fault(("cases",), "there are no cases", "Add one.")
    agents = dict(world.agents)
    for name, given in declared.agents.items():
        changes = {key: getattr(given, key) for key in given.model_fields_set} if given else {}
        agents[name] = agents.get(name, CaseAgent()).model_copy(update=changes)
    world, results = World(agents, world.tools, world.facts), dict[str, CaseResult]()
    for number, case in enumerate(declared.cases):
        if earlier := results.get(case.name):
            raise file.fault(("cases", number, "name"), f"the case on line {earlier.line} has this name", "Rename one.")
        results[case.name] = _Staging(file, number, case, engine, world, now).result(policy)
    passed, reached = sum(each.passed for each in results.values()), {r for e in results.values() for r in e.rule_ids}
    unreached = tuple(rule.id for rule in policy.rules if rule.id not in reached)
    return CaseReport(passed=passed, failed=len(results) - passed, cases=tuple(results.values()), unreached=unreached)


class _Staging:
    def __init__(self, file: YamlFile, number: int, case: Case, engine: Engine, world: World, now: datetime) -> None:
        self._file, self._place, self._case = file, ("cases", number), case
        self._engine, self._world, self._now = engine, world, case.time or now

    def result(self, policy: Policy) -> CaseResult:
        case = self._case
        for rule in case.rule:
            self._check_known("rule", rule, [each.id for each in policy.rules], "rule")
        ruling = try_out(policy, self._engine, self._trial())
        if ruling.unanswered:
            fact = min(ruling.unanswered)
            raise self._fault("facts", f"a rule needs the fact {fact}", f"Add `facts: {{{fact}: VALUE}}`.")
        verdict: Expectation = "ask" if ruling.outcome == "pending" else ruling.outcome
        rule_ids = tuple(dict.fromkeys(rule.id for rule in ruling.matched if not (rule.permits and verdict == "deny")))
        denial = ruling.denial if verdict == "deny" else None
        fault = _mismatch(case, verdict, ruling, rule_ids)
        return CaseResult(
            name=case.name,
            line=self._file.line(self._place),
            passed=fault is None,
            expected=case.expect,
            verdict=verdict,
            deny_reason=denial and denial.deny_reason,
            rule_ids=rule_ids,
            fault=fault,
            message=denial and denial.message,
        )

    def _trial(self) -> Trial:
        case = self._case
        kinds = [kind for kind in _OWN_KEYS if getattr(case, kind)]
        if len(kinds) != 1:
            raise self._fault(kinds[-1] if kinds else "name", f"a case needs exactly one of {', '.join(_OWN_KEYS)}")
        for key in sorted(case.model_fields_set & set().union(*_OWN_KEYS.values()) - _OWN_KEYS[kinds[0]]):
            raise self._fault(key, f"{key} means nothing to a case with `{kinds[0]}`", "Leave it out.")
        if case.call:
            return self._call(case.call)
        return (
            self._send(case.send) if case.send else Trial([self._about_capability(kinds[0], getattr(case, kinds[0]))])
        )

    def _call(self, name: str) -> Trial:
        tools = {tool.name: tool for tool in self._world.tools}
        self._check_known("call", name, tools, "tool")
        parameters, shape = json.loads(tools[name].parameters), recorded_shape(tools[name].parameters)
        for argument in self._case.args if not parameters.get("additionalProperties") else ():
            self._check_known("args", argument, shape.fields, f"argument of {name} named")
        arguments = with_defaults(typed(self._case.args, shape), parameters, parameters)
        if missing := [each for each in parameters.get("required", ()) if each not in arguments]:
            raise self._fault("args", f"the argument {missing[0]} of {name} is missing")
        question = questions.tool_question(self._situation(tools[name].tags), name, tools[name].parameters, arguments)
        self._check_readable("args", question, shape)
        return self._metered(self._informed(question, shape.fields), None, "calls", name, arguments)

    def _send(self, recipient: str) -> Trial:
        case, rules, attested = self._case, self._engine.tags, attested_tags(self._engine.tags)
        for tag in case.attested:
            self._check_known("attested", tag, attested, "attested tag")
        payload = Reading(Content.of(typed(case.payload), "the payload").body.decode())
        signatures = {tag: attested[tag].quorum for tag in case.attested}
        tagging = tag_envelope(rules, {*case.tags, *case.attested}, payload, self._now, signatures)
        to = self._agent("send", recipient)
        question = questions.send_question(self._situation(), to, case.performative, case.payload_schema_id)
        return self._metered(self._informed(question, ()), tagging, "sends", None, None)

    def _about_capability(self, kind: str, given: CaseCapability) -> Question:
        subject = self._agent(kind, given.subject or self._case.agent).name
        capability = CapabilityFacts(
            _ANY_ID, subject, given.actions, given.recipients, given.tools, given.required_tags
        )
        if kind == "revoke":
            revoker = "self" if subject == self._case.agent else "issuer"
            return questions.revoke_question(self._situation(), capability, revoker, "")
        return (questions.issue_question if kind == "issue" else questions.attenuate_question)(
            self._situation(), capability
        )

    def _informed(self, question: Question, arguments: Collection[str]) -> Question:
        facts, answers = {fact.name: fact for fact in applicable(self._world.facts, arguments)}, []
        for name, value in self._case.facts.items():
            self._check_known("facts", name, facts, "fact for this request named")
            shape = recorded_shape(facts[name].returns).fields[name]
            answers.append((facts[name], Answer(declaration=facts[name].digest, value=typed(value, shape))))
        question = questions.with_answers(question, answers) if answers else question
        self._check_readable(
            "facts", question, Record({n: recorded_shape(f.returns).fields[n] for n, f in facts.items()})
        )
        return question

    def _metered(
        self, question: Question, tagging: Tagging | None, measure: Measure, tool: str | None, arguments: Any
    ) -> Trial:
        budgets, spent = self._engine.budgets, self._case.spent
        for name in spent:
            self._check_known("spent", name, budgets, "budget")
        amounts = cost(budgets, measure, tool, arguments)
        totals: dict[str, Decimal | None] = {
            name: None if (amount := amounts.get(name, ZERO)) is None else EXACT.add(spent.get(name, ZERO), amount)
            for name in budgets
        }
        return Trial([question], tagging, totals, amounts)

    def _situation(self, tags: Sequence[str] = ()) -> Situation:
        case, givers = self._case, self._engine.givers
        agent = self._agent("agent", case.agent)
        for label in case.labels:
            if family(label) not in self._engine.labels:
                self._check_known("labels", label, self._engine.labels, "label")
        labels = tuple(sorted(givers.of_agent(agent.name, agent.roles).union(case.labels)))
        return Situation(
            _ANY_ID, AdmissionMode.CLOSED, 1, agent, self._now, tuple(tags), None, case.on_behalf_of, labels, givers
        )

    def _agent(self, key: str, name: str) -> AgentFacts:
        if (agent := self._world.agents.get(name)) is None:
            advice = f"{nearest(name, self._world.agents)} Or declare it under `agents:`."
            raise self._fault(key, f"there is no agent {name!r}", advice.strip())
        return AgentFacts(name, name, _ANY_ID, agent.framework, agent.tier, agent.roles, agent.reputation)

    def _check_readable(self, key: str, question: Question, shape: Record) -> None:
        """A value of the wrong type would be refused, and so pass any case that expects a denial."""
        for path in (path for path in question.unreadable if path[0] == key):
            part: Shape | None = shape
            for name in path[1:]:
                part = part.fields.get(name) if isinstance(part, Record) else None
            if part and not isinstance(part, Untyped) and not self._case.reason:
                advice = "Give one of its declared type. If that is the point of the case, give a `reason`."
                raise self._fault(key, f"Cedar cannot hold the value of {'.'.join(path[1:])}", advice)

    def _check_known(self, key: str, name: str, known: Collection[str], what: str) -> None:
        if name not in known:
            raise self._fault(key, f"there is no {what} {name!r}", nearest(name, known))

    def _fault(self, key: str, what: str, advice: str = "") -> Invalid:
        return self._file.fault((*self._place, key), what, advice)


def _mismatch(case: Case, verdict: Expectation, ruling: Ruling, rule_ids: Sequence[str]) -> str | None:
    reason = ruling.denial.deny_reason if ruling.denial and verdict == "deny" else None
    if verdict != case.expect:
        grounds = ", ".join(rule_ids) or reason
        return f"expected {case.expect}, and got {verdict}{f' ({grounds})' if grounds else ''}"
    if missing := [rule for rule in case.rule if rule not in rule_ids]:
        return f"expected the rule {missing[0]} to decide, and {', '.join(rule_ids) or 'none'} did"
    if case.reason not in (None, reason):
        return f"expected the reason {case.reason}, and got {reason or 'none'}"
    return None
