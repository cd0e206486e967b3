"""Puts a recorded request as another constitution would have met it. Where the record cannot say, it does not guess."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pinfold.gate.presenting import lineage
from pinfold.model.budgets import Budgets, Measure
from pinfold.model.content import Content
from pinfold.model.verdict import Denial, DenyReason, deny
from pinfold.rules.budgets import cost
from pinfold.rules.cedar.budget_reads import BUDGETS, budgets_read
from pinfold.rules.constitution import Question
from pinfold.rules.deriving import Tagging, attested_tags, tag_envelope, to_be_read
from pinfold.rules.reading import Reading
from pinfold.rules.trials import Trial
from pinfold.store import tables
from pinfold.store.transaction import Transaction
from pinfold.swarm.recorded import Decision, Parsed, questions_in
from pinfold.swarm.rehearsal.spending import Cost, Spending

_LABEL_READS = {(), ("labels",), ("foreign_labels",)}
_MEASURES: dict[str, Measure] = {
    "pinfold.envelope": "sends",
    "pinfold.forward": "sends",
    "pinfold.tool_call": "calls",
    "pinfold.tool_offer": "calls",
}


class NotJudged(Exception):
    """Its argument says why, in the same words for all such requests."""


ERASED = "its content has been erased"


class Restaged:
    def __init__(self, tx: Transaction, decision: Decision, then: Parsed, now: Parsed) -> None:
        self._tx, self._decision, self._then, self._now = tx, decision, then, now
        self._request, self._evidence, self._receipt = decision.request, decision.evidence, decision.at.receipt
        self._measure = _MEASURES.get(self._request["type"])

    def trial(self, cedar_input: Content | None, spending: Spending) -> Trial:
        if cedar_input is None:
            raise NotJudged(ERASED)
        recorded = questions_in(cedar_input)
        self._check_knowable(recorded[0].action["id"])
        totals = {}
        if self._measure and self._now.engine.budgets:
            then, stood = self._then.engine.budgets, recorded[0].context.get(BUDGETS, {})
            totals = spending.totals(self._receipt, then, stood, self.cost(then), self.cost(self._now.engine.budgets))
        # The same recipient comes once for each way in which the undecided tags could fall.
        questions = {question.resource["id"]: _without_budgets(question) for question in recorded}
        return Trial(
            self._to_real_agents([*questions.values()]), self.tagging, totals, self.cost(self._now.engine.budgets)
        )

    def cost(self, budgets: Budgets) -> Cost:
        if not (self._measure and budgets):
            return {}
        tool = self._request.get("tool")
        is_summed = any(budget.sum and budget.covers(self._measure, tool) for budget in budgets.values())
        return cost(budgets, self._measure, tool, self._content.value if is_summed else None)

    @cached_property
    def tagging(self) -> Tagging | None:
        if self._measure != "sends":
            return None
        rules, claimed, time = self._now.engine.tags, self._request.get("tags", ()), self._receipt.time
        payload = Reading(self._content.body.decode(errors="replace")) if to_be_read(rules, claimed, time) else None
        signatures = {tag: self._signatures(tag) for tag in attested_tags(rules) if tag in claimed}
        return tag_envelope(rules, claimed, payload, time, signatures)

    def check_caveats(self, capability_id: str) -> Denial | None:
        """Other derived tags can undo the capability that was presented."""
        if not (capability_id and self.tagging) or self._now.engine.tags == self._then.engine.tags:
            return None
        held, possible = set(self.tagging.held), {*self.tagging.held, *self.tagging.undecided}
        for link in lineage(self._tx, tables.capabilities.get(self._tx, id=capability_id)):
            caveats = link.document.caveats
            if not held.issuperset(caveats.only_if_tagged) or possible.intersection(caveats.never_if_tagged):
                return deny(DenyReason.CAVEAT_UNMET, "The capability does not apply with these tags.")
        return None

    @cached_property
    def _content(self) -> Content:
        if content := tables.find_content(self._tx, self._decision.content_digest or ""):
            return content
        raise NotJudged(ERASED)

    def _check_knowable(self, action: str) -> None:
        then, now, reads = self._then.engine, self._now.engine, self._now.policy.reads(action)
        if now.labels != then.labels and any(read.path in _LABEL_READS for read in reads):
            raise NotJudged("a rule reads labels, and others were declared then")
        counts_tokens = any(budget.count == "tokens" for budget in then.budgets.values())
        if not counts_tokens and any(now.budgets[name].count == "tokens" for name in budgets_read(reads, now.budgets)):
            raise NotJudged("a rule reads a budget of tokens, and none were counted then")

    def _signatures(self, tag: str) -> int:
        """The gate counted them only for the role of that time, and only up to its quorum."""
        now, then = attested_tags(self._now.engine.tags)[tag], attested_tags(self._then.engine.tags).get(tag)
        if then is None:
            return 0
        counted = next((len(each["by"]) for each in self._evidence.get("attested", ()) if each["tag"] == tag), None)
        if counted is None:  # An outsider's receipt does not name the signers.
            counted = 0 if self._evidence.get("deny_reason") == DenyReason.TAG_NOT_ATTESTED else then.quorum
        if now.attested_by != then.attested_by or then.quorum <= counted < now.quorum:
            raise NotJudged(f"the attestations of {tag} were counted under other terms")
        return counted

    def _to_real_agents(self, questions: list[Question]) -> Sequence[Question]:
        """An outsider's send to a stranger is also put for a stand-in, which decides only the words of a refusal."""
        if self._request["type"] != "pinfold.envelope":
            return questions
        return [each for each in questions if _last_entity(each)["attrs"]["agent_id"]] or questions


def has_only_stand_ins(trial: Trial, request: dict[str, Any]) -> bool:
    return request["type"] == "pinfold.envelope" and not _last_entity(trial.questions[0])["attrs"]["agent_id"]


def _last_entity(question: Question) -> Any:
    return json.loads(question.entities[-1])


def _without_budgets(question: Question) -> Question:
    context = {name: part for name, part in question.context.items() if name != BUDGETS}
    return replace(question, context=context, unreadable=tuple(p for p in question.unreadable if p[:1] != (BUDGETS,)))
