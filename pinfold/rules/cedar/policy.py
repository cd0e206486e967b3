"""Judges requests against an activated policy."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

import orjson
from cedarpy import AuthzResult, Entities, PolicySet, is_authorized, pst

from pinfold.model.approvals import AskFirst
from pinfold.model.matcher_process import TooSlow
from pinfold.model.verdict import Denial, DenyReason, deny
from pinfold.rules.cedar.likes import Likes
from pinfold.rules.cedar.questions import Question
from pinfold.rules.cedar.reads import Read, fact_of, failing_at, only_read, parts_read, spoilt_reads
from pinfold.rules.cedar.rule import Rule, parse_rules
from pinfold.rules.cedar.schema import ATTENUATE, CAPABILITY, FACTS, ISSUE, REVOKE, SEND, TOOL_PREFIX
from pinfold.rules.cedar.tokens import split_statements

_MOST_RULE_IDS = 16
_MOST_RULES_IN_MESSAGE = 3
_LONGEST_ADVICE = 300
_LONGEST_REMEMBERED = 512
_FAILED_RULE = re.compile(r"error while evaluating policy `(\d+)`")
_DEEDS = {ISSUE: "issuing this capability", ATTENUATE: "narrowing this capability", REVOKE: "revoking this capability"}
_GRAVEST_FIRST = (
    DenyReason.FORBID_RULE_MATCHED,
    DenyReason.NO_PERMIT,
    DenyReason.FACT_UNAVAILABLE,
    DenyReason.EVALUATION_ERROR,
    DenyReason.APPROVAL_CANNOT_WAIT,
)
_CEDAR_FAILS = (ValueError, TypeError, LookupError, RecursionError, TooSlow)
_ASK_OPERATOR = "Ask the operator to check the constitution."


class Policy:
    """Policy text that was accepted at activation. Safe to share between threads."""

    def __init__(self, text: str) -> None:
        self.rules = [rule for _, rule in parse_rules(split_statements(text))]
        self._slice = lru_cache(maxsize=4096)(self._rules_concerning)

    def judge(self, question: Question, matched: list[Rule] | None = None) -> Denial | None:
        """None if the request is allowed, and an `AskFirst` if people may allow it.

        Adds the rules that decided to `matched`: forbids, or else permits and whatever asks for an approval.
        """
        try:
            return self._slice(question.action["id"]).judge(question, [] if matched is None else matched)
        except _CEDAR_FAILS:
            return _not_judged(question)

    def facts_needed(self, question: Question) -> set[str]:
        """Of each rule that gets as far as a fact without an answer, all such facts. No other rule depends on any."""
        try:
            return self._slice(question.action["id"]).facts_needed(question)
        except _CEDAR_FAILS:
            return set()

    def reads(self, action: str) -> frozenset[Read]:
        """What the rules that concern an action read from its context."""
        return self._slice(action).reads

    def judge_all(self, questions: Iterable[Question], matched: list[Rule] | None = None) -> Denial | None:
        """One refusal refuses all. A rule that one question breaks does not hide behind another's refusal."""
        denials = [denial for question in questions if (denial := self.judge(question, matched))]
        if not denials:
            return None
        gravest = min(denials, key=lambda denial: _GRAVEST_FIRST.index(denial.deny_reason))
        alike = [denial for denial in denials if denial.deny_reason is gravest.deny_reason]
        rule_ids = tuple(dict.fromkeys(rule_id for denial in alike for rule_id in denial.rule_ids))
        roles = sorted({role for denial in alike if isinstance(denial, AskFirst) for role in denial.roles})
        asked = {"roles": tuple(roles)} if roles else {}
        return gravest.model_copy(update={"rule_ids": rule_ids[:_MOST_RULE_IDS], **asked})

    def _rules_concerning(self, action: str) -> "_Slice":
        return _Slice([rule for rule in self.rules if rule.concerns(action)])


class _Slice:
    """The rules that concern one action. Cedar knows each by its position."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self.reads = frozenset(read for rule in rules for read in rule.reads)
        self.parts_read = parts_read([read.path for read in self.reads])
        self.facts = frozenset(filter(None, (fact_of(read.path) for read in self.reads)))
        self.has_facts = any(read.path[:1] == (FACTS,) for read in self.reads)
        self.likes = Likes(rule.tree for rule in rules)
        self.compiled = lru_cache(maxsize=32)(self._compile)

    def judge(self, question: Question, deciding: list[Rule]) -> Denial | None:
        result, spoilt = self._evaluate(question)
        errors = result.diagnostics.errors
        reasons = self._rules_at(result.diagnostics.reasons)
        deciding += reasons
        matched = [] if result.allowed else reasons
        # A match comes before an error, or an agent could hide an offence behind one.
        if forbids := [rule for rule in matched if rule.approval is None]:
            advice = " ".join(dict.fromkeys(filter(None, map(_advice, forbids[:_MOST_RULES_IN_MESSAGE]))))
            message = f"The constitution forbids {_deed(question)} ({_listed(forbids)})."
            return _denial(DenyReason.FORBID_RULE_MATCHED, f"{message} {advice or 'Do not repeat it.'}", forbids)
        if question.asked and (failed := self.facts.intersection(n for n, ok in question.asked.items() if not ok)):
            readers = [rule for rule in self.rules if not failed.isdisjoint(fact_of(read.path) for read in rule.reads)]
            return _fact_unavailable(question, failed, readers)
        # Even if it allows, since Cedar skips a forbid that fails.
        if errors:
            return self._failure(question, errors, spoilt)
        if result.allowed:
            return None
        # Cedar names no permit while a forbid matches.
        if matched and (approved := self._evaluate(question, approved=True)[0]).allowed:
            deciding += self._rules_at(approved.diagnostics.reasons)
            return _ask_first(question, matched)
        message = f"No rule of the constitution permits {_deed(question)}. Do without it, or ask the operator."
        return deny(DenyReason.NO_PERMIT, message)

    def facts_needed(self, question: Question) -> set[str]:
        if not self.facts:
            return set()
        failed = self._failed(self._evaluate(question)[0].diagnostics.errors)
        return self._unanswered(question).intersection(fact_of(read.path) for rule in failed for read in rule.reads)

    def _unanswered(self, question: Question) -> set[str]:
        return {name for name in self.facts if not (question.asked and question.asked.get(name))}

    def _evaluate(self, question: Question, approved: bool = False) -> tuple[AuthzResult, frozenset[Read]]:
        context, unreadable = question.context, question.unreadable
        if self.has_facts:
            context = {FACTS: {}, **context}
            unreadable += tuple((FACTS, name) for name in self._unanswered(question))
        spoilt = spoilt_reads(self.reads, unreadable) if unreadable else frozenset()
        # Parsing the context is much of Cedar's work, so it gets only what a rule reads.
        context = only_read(context, self.parts_read)
        read = orjson.dumps(context).decode()
        if is_answered := self.likes.may_be_slow(len(read)):
            read = orjson.dumps(self.likes.with_answers(context, question.principal["id"])).decode()
        uids = (tuple(uid.items()) for uid in (question.principal, question.action, question.resource))
        ask = _ask_again if len(read) <= _LONGEST_REMEMBERED else _ask
        return ask(self.compiled(spoilt, approved, is_answered), question.entities, read, *uids), spoilt

    def _failed(self, errors: Sequence[str]) -> list[Rule]:
        return self._rules_at(found[1] for error in errors if (found := _FAILED_RULE.match(error)))

    def _compile(self, spoilt: frozenset[Read], approved: bool, is_answered: bool) -> PolicySet:
        def adapted(tree: pst.Template) -> pst.Template:
            tree = failing_at(tree, spoilt) if spoilt else tree
            return self.likes.taking_answers(tree) if is_answered else tree

        trees = {
            str(position): replace(adapted(rule.tree), id=str(position))
            for position, rule in enumerate(self.rules)
            if not approved or rule.approval is None
        }
        return PolicySet.from_pst(pst.PolicySet(pst.FrozenMap(), pst.FrozenMap(trees), ()))

    def _failure(self, question: Question, errors: Sequence[str], spoilt: frozenset[Read]) -> Denial:
        """Cedar's own text is never passed on, since it may quote an argument."""
        failed = self._failed(errors)
        if not failed:
            return _not_judged(question)
        unread = {read.path for rule in failed for read in rule.reads if read in spoilt}
        if facts := {".".join(path[1:]) for path in unread if fact_of(path)}:
            return _fact_unavailable(question, facts, failed)
        if paths := sorted(map(".".join, unread)):
            advice = (
                f"It cannot read {', '.join(paths[:3])[:_LONGEST_ADVICE] or 'the arguments'}: give a value of the "
                "declared type, and numbers of at most 14 digits and 4 decimal places."
            )
        elif question.resource["type"] == CAPABILITY and any("expected set" in error for error in errors):
            advice = "The capability must name its recipients or its tools."
        else:
            advice = _ASK_OPERATOR
        message = f"The constitution could not judge {_deed(question)} ({_listed(failed)}), so it is refused. {advice}"
        return _denial(DenyReason.EVALUATION_ERROR, message, failed)

    def _rules_at(self, positions: Iterable[str]) -> list[Rule]:
        return [self.rules[position] for position in sorted(set(map(int, positions)))]


def _ask(policies: PolicySet, entities: tuple[str, ...], context: str, *uids: Iterable[tuple[str, str]]) -> AuthzResult:
    request = dict(zip(("principal", "action", "resource"), map(dict, uids), strict=True))
    return is_authorized({**request, "context": context}, policies, _entities(entities))


# Cedar's answer depends on nothing else, and rules often read only what many requests share, such as tags.
_ask_again = lru_cache(maxsize=1024)(_ask)


@lru_cache(maxsize=4096)
def _entities(entities: tuple[str, ...]) -> Entities:
    return Entities.from_json_str(f"[{','.join(entities)}]")


def _denial(reason: DenyReason, message: str, rules: Sequence[Rule]) -> Denial:
    return Denial(deny_reason=reason, message=message, rule_ids=tuple(rule.id for rule in rules[:_MOST_RULE_IDS]))


def _ask_first(question: Question, rules: Sequence[Rule]) -> AskFirst:
    return AskFirst(
        deny_reason=DenyReason.APPROVAL_CANNOT_WAIT,
        message=f"A person must approve {_deed(question)} ({_listed(rules)}), and it cannot wait for one.",
        rule_ids=tuple(rule.id for rule in rules[:_MOST_RULE_IDS]),
        roles=tuple(filter(None, (rule.approval for rule in rules))),
    )


def _fact_unavailable(question: Question, facts: Iterable[str], rules: Sequence[Rule]) -> Denial:
    message = (
        f"The application could not supply {', '.join(sorted(facts)[:3])[:_LONGEST_ADVICE]}, which the constitution "
        f"needs in order to judge {_deed(question)} ({_listed(rules)}), so it is refused. It may work later."
    )
    return _denial(DenyReason.FACT_UNAVAILABLE, message, rules)


def _not_judged(question: Question) -> Denial:
    message = f"The constitution could not judge {_deed(question)}, so it is refused. {_ASK_OPERATOR}"
    return deny(DenyReason.EVALUATION_ERROR, message)


def _deed(question: Question) -> str:
    action = question.action["id"]
    if action == SEND:
        return f"this message to {question.resource['id']!r}"
    return _DEEDS.get(action) or f"this call of {action.removeprefix(TOOL_PREFIX)!r}"


def _listed(rules: Sequence[Rule]) -> str:
    names = ", ".join(rule.id for rule in rules[:_MOST_RULES_IN_MESSAGE])
    others = len(rules) - _MOST_RULES_IN_MESSAGE
    return (
        f"rule {names}" if len(rules) == 1 else f"rules {names} and {others} more" if others > 0 else f"rules {names}"
    )


def _advice(rule: Rule) -> str:
    words = " ".join(rule.tree.annotations.get("advice", "").split())
    return "".join(filter(str.isprintable, words[:_LONGEST_ADVICE]))
