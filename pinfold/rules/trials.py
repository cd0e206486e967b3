"""The gate's fifth step, for a request that is only tried: one from the log, or from a file of cases."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal

from pinfold.model.approvals import AskFirst
from pinfold.model.engine import Engine
from pinfold.model.receipt import Outcome
from pinfold.model.verdict import Denial, DenyReason, deny
from pinfold.rules.budgets import check_limit
from pinfold.rules.cedar.tag_reads import MOST_AT_ONCE, possibilities
from pinfold.rules.constitution import Policy, Question, Rule, with_totals
from pinfold.rules.deriving import Tagging

UNDECIDABLE = deny(
    DenyReason.EVALUATION_ERROR,
    f"Rules depend on more than {MOST_AT_ONCE} undecided tags at once, so this message is refused.",
)


@dataclass(frozen=True)
class Trial:
    questions: Sequence[Question]
    """One for each recipient, with no budgets."""
    tagging: Tagging | None = None
    """Of an envelope. It replaces the questions' tags."""
    totals: Mapping[str, Decimal | None] = field(default_factory=dict)
    """Of every budget, with this request. Empty for an action that no budget sees."""
    charged: Iterable[str] = ()


@dataclass(frozen=True)
class Ruling:
    denial: Denial | None
    budget: str | None = None
    matched: Sequence[Rule] = ()
    unanswered: frozenset[str] = frozenset()
    """The facts that a rule reached, and that nobody was asked for."""

    @property
    def outcome(self) -> Outcome:
        return "allow" if self.denial is None else "pending" if isinstance(self.denial, AskFirst) else "deny"


def try_out(policy: Policy, engine: Engine, trial: Trial) -> Ruling:
    questions, tagging, matched = trial.questions, trial.tagging, list[Rule]()
    if trial.totals:
        questions = with_totals(questions, engine.budgets, trial.totals)
    if tagging:
        possible = possibilities(policy, tagging.undecided) if tagging.undecided else [()]
        questions = each_way([_tagged(question, tagging.held) for question in questions], possible)
        if tagging.false_claims:
            return Ruling(refusal_of_lies(policy, questions, tagging.false_claims, matched), matched=matched)
        if possible is None:
            return Ruling(UNDECIDABLE)
    denial = policy.judge_all(questions, matched)
    if denial and not isinstance(denial, AskFirst):
        # A forbid that matches does so whatever the facts would have been.
        doubtful = () if denial.deny_reason is DenyReason.FORBID_RULE_MATCHED else questions
        unanswered = (name for each in doubtful for name in policy.facts_needed(each).difference(each.asked or ()))
        return Ruling(denial, matched=matched, unanswered=frozenset(unanswered))
    for name in trial.charged:
        if refusal := check_limit(name, engine.budgets[name], trial.totals[name]):
            return Ruling(refusal, name, matched)
    return Ruling(denial, matched=matched)


def each_way(questions: Sequence[Question], possible: Sequence[Sequence[str]] | None) -> list[Question]:
    return [_tagged(each, [*each.context["tags"], *tags]) for tags in possible or [()] for each in questions]


def refusal_of_lies(
    policy: Policy, honest: Sequence[Question], false_claims: Mapping[str, Denial], matched: list[Rule] | None = None
) -> Denial:
    """Names the forbids that match with or without the false tags: a lie must not hide an offence."""
    broken = policy.judge_all(each_way(honest, [(), tuple(false_claims)]), matched)
    rule_ids = broken.rule_ids if broken and broken.deny_reason is DenyReason.FORBID_RULE_MATCHED else ()
    return next(iter(false_claims.values())).model_copy(update={"rule_ids": rule_ids})


def _tagged(question: Question, tags: Iterable[str]) -> Question:
    return replace(question, context={**question.context, "tags": sorted(set(tags))})
