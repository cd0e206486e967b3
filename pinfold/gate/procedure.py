"""What each kind of request supplies to the gate's steps."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from pinfold.gate import budgeting, provenance
from pinfold.gate.ledger import Ledger
from pinfold.model.approvals import AskFirst
from pinfold.model.caching import cached_property
from pinfold.model.canonical import canonical
from pinfold.model.content import Content
from pinfold.model.documents import Request
from pinfold.model.erasure import ERASED, Erased
from pinfold.model.errors import Invalid
from pinfold.model.events import EventKind, Happening
from pinfold.model.receipt import ReceiptKind
from pinfold.model.verdict import CONSTITUTION_REASONS, Denial, DenyReason, Verdict, deny
from pinfold.rules.constitution import Question, Rule
from pinfold.rules.facts import AgentFacts, Situation
from pinfold.rules.reading import Reading
from pinfold.rules.standing import check_standing_for
from pinfold.store import cases, tables
from pinfold.store.exports import LargeRequestRow, large_requests
from pinfold.store.records import AgentRow, RunRow
from pinfold.store.transaction import Transaction

Q = TypeVar("Q", bound=Request)
_MOST_PERMITS = 16


@dataclass(frozen=True)
class Submission(Generic[Q]):
    """A request whose signature and limits have been checked."""

    request: Q
    id: str
    json: dict[str, Any]
    """The request as it was verified, for its receipt."""
    content: Content | None = None
    value: Any = None
    facts: Content | None = None
    """What the application's fact providers answered."""

    @cached_property
    def reading(self) -> Reading:
        """Of the content. It is kept here so that it outlasts a transaction."""
        return Reading(self.content.body.decode(errors="replace") if self.content else "")


class Procedure(ABC, Generic[Q]):
    by_agent: ClassVar[bool] = True
    by_operator: ClassVar[bool] = False
    by_person: ClassVar[bool] = False
    needs_standing: ClassVar[bool] = True
    content_field: ClassVar[tuple[str, str] | None] = None
    """The request's field that holds its content's digest, and what to call that content in errors."""
    embeds_request: ClassVar[bool] = True
    """False where the request can be larger than a receipt."""

    def __init__(self, ledger: Ledger, submission: Submission[Q], actor: AgentRow | None) -> None:
        self.ledger = ledger
        self.tx = ledger.tx
        self.submission = submission
        self.request = submission.request
        self.actor = actor
        self.causes: list[str] = []
        """What the next receipt follows from."""
        self.judged: dict[str, Any] = {}
        """Evidence of the constitution's part, once it has had one."""
        self.ask_first: AskFirst | None = None
        """What `@approval` rules want, if nothing else in the policy refuses."""

    @property
    def agent(self) -> AgentRow:
        assert self.actor is not None, "only for requests by an agent"
        return self.actor

    @cached_property
    def run(self) -> RunRow | None:
        if self.request.run is None:
            return None
        if self.actor is None:
            raise Invalid("the operator takes no part in runs")
        if not tables.run_agents.find(self.tx, run=self.request.run, agent=self.agent.name):
            raise Invalid(f"{self.agent.name} takes no part in the run {self.request.run}")
        run = tables.runs.get(self.tx, id=self.request.run)
        if run.intent == ERASED:  # Rules could no longer see its end user, nor its session's labels.
            raise Erased.of(f"the run {run.id}")
        self.ledger.end_users[run.id] = run.end_user
        return run

    @property
    def end_user(self) -> str | None:
        """The pseudonym of whom the request is made for."""
        return self.run.end_user if self.run else None

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return provenance.labels_of(self)

    def load(self) -> None:
        """Reads what the steps need, and raises `Invalid` if the request makes no sense."""
        if self.run:
            self.causes.append(self.run.receipt_id)

    def repeat(self, first: Verdict) -> Verdict:
        return first

    def check_standing(self) -> Denial | None:
        return standing_denial(self.tx, self.agent, self.end_user)

    def check_capability(self) -> Denial | None:
        return None

    def check_constitution(self) -> Denial | None:
        return None

    def questions(self) -> Sequence[Question]:
        """What the request puts to the constitution."""
        return ()

    def rehearse(self) -> Sequence[Question]:
        """What a request that stopped at step 3 would have put to the constitution."""
        return self.questions()

    def proposal(self) -> dict[str, Any] | None:
        """What people are shown, as fields of a `Proposal`. None if this kind of request cannot wait for them."""
        return None

    @abstractmethod
    def take_effect(self) -> str | None:
        """Writes the effect and its receipts. Returns the id of what was made."""

    def after_batch(self) -> None:
        """A last check, once every request of the transaction has taken effect."""

    def summary(self) -> dict[str, Any]:
        """Evidence that says what was asked, for the receipt that allows it or denies it."""
        return {"action": self.request.type.removeprefix("pinfold.")}

    def record(self, kind: ReceiptKind, evidence: dict[str, Any]) -> str:
        """Writes a receipt for one of the request's steps."""
        evidence = {**evidence, "request": self.submission.id}
        self.causes = [self.ledger.record(kind, self.agent.name, evidence, causes=self.causes, run=self.request.run)]
        return self.causes[0]

    def settle(self, kind: ReceiptKind, evidence: dict[str, Any], about: str | None = None) -> str:
        """Writes the receipt that settles the request, and so carries the actor's own signature."""
        for content in filter(None, (self.submission.content, self.submission.facts)):
            self.ledger.keep(content, self.request.run)
        if not self.embeds_request:
            signed = {"id": self.submission.id, "key_id": self.request.key_id, "signature": self.request.signature}
            evidence = {**evidence, "signed": signed}
            kept = LargeRequestRow(self.submission.id, canonical(self.submission.json).decode())
            large_requests.insert(self.tx, kept)
        receipt_id = self.ledger.record(
            kind,
            about or self.request.signing_agent,
            evidence,
            causes=self.causes,
            run=self.request.run,
            request=self.submission.json if self.embeds_request else None,
        )
        self.causes = [receipt_id]
        return receipt_id

    def refuse(self, denial: Denial) -> None:
        at_step_5 = denial.deny_reason in CONSTITUTION_REASONS
        evidence = {"deny_reason": denial.deny_reason.value, "rule_ids": list(denial.rule_ids) or None}
        kind = ReceiptKind.CONSTITUTION_DENY if at_step_5 else ReceiptKind.CAPABILITY_DENY
        self.settle(kind, {**self.summary(), **evidence, **self.judged})
        self.tell_denial(denial)

    def tell(self, kind: EventKind, content_digest: str | None = None, **fields: Any) -> None:
        """Adds to the events of the request's run, if it has one."""
        if self.request.run:
            self.ledger.tell(self.request.run, Happening(kind=kind, agent=self.agent.name, **fields), content_digest)

    def tell_denial(self, denial: Denial) -> None:
        asked = self.summary()
        data = {"deny_reason": denial.deny_reason.value, "rule_ids": list(denial.rule_ids), **asked}
        self.tell("denial", text=denial.message, tool=data.pop("tool", None), data=data)

    def situation(self, tags: Iterable[str] = (), capability_id: str | None = None) -> Situation:
        swarm = self.ledger.swarm
        return Situation(
            swarm_id=swarm.id,
            admission=swarm.admission,
            constitution_version=swarm.constitution_version,
            principal=agent_facts(self.agent),
            now=self.ledger.now,
            tags=tuple(tags),
            capability_id=capability_id,
            on_behalf_of=self.run.on_behalf_of if self.run else None,
            labels=self.labels,
            givers=provenance.givers(self.ledger),
        )

    def ask_constitution(self) -> Denial | None:
        """Judges every question, and keeps them so that the request can be judged again. One refusal refuses all."""
        constitution = self.ledger.constitution
        if constitution is None:
            return deny(
                DenyReason.NO_CONSTITUTION, "No constitution is active, so nothing is allowed. Tell the operator."
            )
        questions, matched = self.questions(), list[Rule]()
        self.keep_questions(questions)
        denial = constitution.policy.judge_all(questions, matched)
        if isinstance(denial, AskFirst):
            self.ask_first, denial = denial, None
        denial = denial or budgeting.check(self)
        permits = () if denial else dict.fromkeys(rule.id for rule in matched if rule.permits)
        self.judged["permitted_by"] = list(permits)[:_MOST_PERMITS] or None
        return denial

    def keep_questions(self, questions: Sequence[Question]) -> None:
        cedar_input = Content("json", f"[{','.join(question.to_json() for question in questions)}]".encode())
        self.judged |= {
            "labels": list(self.labels) or None,
            "constitution_version": self.ledger.swarm.constitution_version,
            "input_digest": self.ledger.keep(cedar_input, self.request.run),
        }


def standing_denial(tx: Transaction, agent: AgentRow, end_user: str | None) -> Denial | None:
    return check_standing_for(agent.name, agent.standing(tx.now), cases.standing(tx, agent, end_user), end_user)


def agent_facts(agent: AgentRow) -> AgentFacts:
    return AgentFacts(
        agent.name, agent.agent_id, agent.passport_id, agent.framework, agent.tier, agent.roles, agent.reputation
    )
