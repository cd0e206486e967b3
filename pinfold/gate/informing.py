"""Puts the application's facts before the constitution. The gate never runs a provider: it says which ones to ask."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pinfold.gate.outsiders import FromOutside
from pinfold.gate.procedure import Procedure
from pinfold.model.facts import ANSWERS, FactRecord, FactsNeeded
from pinfold.rules.constitution import Question, applicable, with_answers
from pinfold.store import tables
from pinfold.store.transaction import Transaction


def recorded_facts(tx: Transaction) -> list[FactRecord]:
    return list({fact.name: fact for app in tables.apps.all(tx) for fact in app.manifest.facts}.values())


def informed(
    procedure: Procedure[Any], questions: Sequence[Question], declared: Collection[str], given: Mapping[str, Any]
) -> Sequence[Question]:
    """Raises `FactsNeeded` unless the request answers each fact that a rule reaches, as it is declared now.

    `declared` names the arguments in a tool's signature, and `given` holds those of the call.
    """
    constitution = procedure.ledger.constitution
    names = (
        {name for question in questions for name in constitution.policy.facts_needed(question)} if constitution else ()
    )
    if not names:
        return questions
    needed = [fact for fact in applicable(recorded_facts(procedure.tx), declared) if fact.name in names]
    submission = procedure.submission
    content = submission.host_facts if isinstance(submission, FromOutside) else submission.facts
    answers = ANSWERS.validate_python(content.value) if content else {}
    if any(fact.name not in answers or answers[fact.name].declaration != fact.digest for fact in needed):
        arguments = {name: value for name, value in given.items() if name in declared}
        raise FactsNeeded(needed, arguments, procedure.agent.name, procedure.situation().on_behalf_of)
    return [with_answers(question, ((fact, answers[fact.name]) for fact in needed)) for question in questions]
