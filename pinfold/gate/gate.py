"""The gate. Every request is decided here, in one transaction, and answered only once that is on disk."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from pinfold.gate import (
    approving,
    budgeting,
    calling,
    enforcing,
    inviting,
    membership,
    outsiders,
    running,
)
from pinfold.gate.authenticating import Authenticator, lock_signer
from pinfold.gate.ledger import Ledger, LogKeys, ParsedConstitution, no_such_agent
from pinfold.gate.observing import Observer, observed
from pinfold.gate.procedure import Procedure, Submission, standing_denial
from pinfold.gate.requests import PROCEDURES
from pinfold.model import calls, identity, runs
from pinfold.model.canonical import fingerprint
from pinfold.model.chain import ChainProgress
from pinfold.model.content import Content
from pinfold.model.deferring import finish_here
from pinfold.model.documents import Request
from pinfold.model.erasure import ERASED, Erased
from pinfold.model.errors import Invalid, PinfoldError
from pinfold.model.retries import SET_ASIDE, SetAside
from pinfold.model.settings import Settings
from pinfold.model.verdict import DenyReason, Verdict
from pinfold.store import approvals, cases, tables
from pinfold.store.database import Database
from pinfold.store.records import AnswerRow
from pinfold.store.transaction import SWARM, Transaction

T = TypeVar("T")
Last = Callable[[Transaction, Verdict], None]
"""Writes more in the transaction of a verdict, or undoes that by raising."""

_SALTED = {f"{name}_digest" for name in ("payload", "arguments", "result", "values", "origin", "facts", "reason")}
_VARIES_BY_ATTEMPT = {"key_id", "nonce", "time", "signature", "expires_at", "safety", *_SALTED}


class Gate:
    """The in-process gate. Its methods block, work from any thread, and raise `Unavailable` if the store is down."""

    def __init__(
        self, database: Database, swarm_id: str, log: LogKeys, settings: Settings, observers: Sequence[Observer] = ()
    ) -> None:
        self.swarm_id = swarm_id
        self.on_wakeup: list[Callable[[], None]] = []
        """Called after a commit that left something for Temporal."""
        self._database = database
        self._log = log
        self._observers = observers
        self._settings = settings
        self._authenticator = Authenticator(database, self.swarm_id, settings)
        self._constitution = ParsedConstitution()

    def now(self) -> datetime:
        """The time for a signer to put in a request. Decisions read the store's clock instead."""
        return self._database.local_time()

    def submit(
        self, request: Request, content: Content | None = None, facts: Content | None = None, last: Last | None = None
    ) -> Verdict:
        """Decides one request. The verdict and its receipts are durable on return."""

        def decide() -> Verdict:
            try:
                return self._submit([(request, content, facts)], last)[0]
            except approving.StillPending as waits:
                return waits.verdict

        return observed(self._observers, self._database, request, decide)

    def submit_together(self, requests: Sequence[Request]) -> list[Verdict]:
        """Decides requests in one transaction: if one raises, none takes effect. Durable on return."""
        return self._submit([(request, None, None) for request in requests])

    def call(
        self,
        request: calls.ToolCall,
        arguments: Content,
        facts: Content | None = None,
        *,
        recall: bool = False,
        step: str | None = None,
        last: Last | None = None,
    ) -> calls.Claim:
        """Decides a tool call and claims it for this attempt. Durable on return, so before the tool starts.

        With `recall` it raises `ProposedBefore`, where it would withdraw an approval that is for other arguments.
        The `step` is not in the request, so that it stays out of the receipts.
        """

        def claim(submission: Submission[calls.ToolCall], ledger: Ledger) -> calls.Claim:
            procedure = _open(ledger, calling.CallTool, submission)
            procedure.step = step
            claimed = procedure.claim(_decide(procedure, recall))
            if last:
                last(ledger.tx, claimed.verdict)
            return claimed

        def decide() -> calls.Claim:
            submission = self._authenticator.authenticate(calling.CallTool, request, arguments, facts)
            try:
                return self._transact(partial(claim, submission))
            except approving.StillPending as waits:
                return calls.Claim(verdict=waits.verdict)

        return observed(self._observers, self._database, request, decide)

    def register(self, passport: identity.Passport) -> Verdict:
        """An agent of an open swarm admits itself. Durable on return."""

        def enrol(ledger: Ledger) -> Verdict:
            ledger.tx.lock([SWARM])
            membership.self_register(ledger, passport)
            return Verdict(outcome="allow", id=passport.id, receipts=tuple(ledger.receipts))

        return self._transact(enrol)

    def join(self, passport: identity.Passport, last: Callable[[Transaction], None]) -> Verdict:
        """Admits the holder of an invitation's token. `last` ends the transaction, or undoes it. Durable on return."""
        outsiders.check_request(passport)
        self._database.read(lambda tx: inviting.invitation_for(tx, passport))  # A stranger takes no lock.
        return self._transact(lambda ledger: inviting.redeem(ledger, passport), last)

    def submit_from_outside(
        self, request: Request, content: Content | None, facts: Content | None, last: Callable[[Transaction], None]
    ) -> Verdict:
        """Like `submit`, with the host's own `facts`. `last` ends the transaction, or undoes it."""
        outsiders.check_request(request)
        kind = PROCEDURES[type(request)]
        signed = self._authenticator.authenticate(kind, request, content)
        submission = outsiders.FromOutside(request, signed.id, signed.json, content, signed.value, host_facts=facts)

        def decide() -> Verdict:
            try:
                return self._transact(lambda ledger: _decide(_open(ledger, kind, submission)), last)
            except approving.StillPending as waits:
                self._database.write(last)
                return waits.verdict

        return outsiders.own_part(observed(self._observers, self._database, request, decide), request.signing_agent)

    def advance(self, chain_id: str) -> ChainProgress:
        """Takes a chain's next step, if the store says that it is due. Durable on return."""

        def step(ledger: Ledger) -> ChainProgress:
            progress = enforcing.advance(ledger, chain_id)
            outsiders.note_advice(ledger)
            enforcing.detect(ledger)
            return progress

        return self._transact(step)

    def block_abandoned(self, agent: str, step: str) -> None:
        """For a call whose caller stopped waiting, and is about to call the tool again. Durable on return."""
        self._transact(lambda ledger: calling.block_abandoned(ledger, agent, step))

    def close_orphan(
        self, run_id: str, status: runs.RunStatus, why: str | PinfoldError, execution: str | None = None
    ) -> None:
        """Ends a run whose workflow is gone, or has ended as that `execution`. Durable on return."""

        def close(ledger: Ledger) -> None:
            running.close_orphan(ledger, run_id, status, why, execution)
            enforcing.detect(ledger)

        self._transact(close)

    def advice(self, name: str, run: str | None = None) -> list[str]:
        """What an agent's model is to be told before its next call in `run`.

        Raises `Denied` for an agent that is stopped, altogether or for the run's end user.
        """
        return self.before_model_call(name, run)[0]

    def before_model_call(self, name: str, run: str | None) -> tuple[list[str], bool]:
        """The agent's `advice`, and whether a budget counts its tokens, in one read. Raises `Denied`."""

        def read(tx: Transaction) -> tuple[list[str], bool]:
            agent = tables.agents.find(tx, name=name) or no_such_agent(tx, name)
            end_user = tables.runs.get(tx, id=run).end_user if run and agent.cases else None
            if denial := standing_denial(tx, agent, end_user):
                raise denial.error()
            budgeting.check_tokens(tx, self._constitution, agent, run)
            advice = [chain.advice for chain in cases.open_chains(tx, name, end_user) if chain.advice]
            return advice, bool(budgeting.token_budgets(tx, self._constitution))

        return self._database.read(read)

    def _submit(
        self, requests: Sequence[tuple[Request, Content | None, Content | None]], last: Last | None = None
    ) -> list[Verdict]:
        # 1. Authenticate, before any lock is taken.
        submissions = []
        for request, content, facts in requests:
            if (kind := PROCEDURES.get(type(request))) is None:
                raise Invalid(f"the gate takes no {request.type} here")
            submissions.append((kind, self._authenticator.authenticate(kind, request, content, facts)))

        def decide_each(ledger: Ledger) -> list[Verdict]:
            decided = []
            for kind, submission in submissions:
                ledger.receipts = []
                procedure = _open(ledger, kind, submission)
                decided.append((procedure, _decide(procedure)))
            for procedure, _ in decided:
                procedure.after_batch()
            if last:
                last(ledger.tx, decided[-1][1])
            return [verdict for _, verdict in decided]

        return self._transact(decide_each)

    def _transact(self, work: Callable[[Ledger], T], last: Callable[[Transaction], None] | None = None) -> T:
        def in_ledger(tx: Transaction) -> tuple[T, bool]:
            ledger = Ledger(tx, self._log, self._settings, self._constitution)
            result = work(ledger)
            if last:
                last(tx)
            ledger.close()
            return result, ledger.woke

        # A slow pattern undoes the transaction, is matched with no lock held, and has it start again.
        result, woke = finish_here(lambda: self._database.write(in_ledger), self._database.commit_so_far)
        if woke:
            self._database.once_settled(self._tell_of_wakeups)
        return result

    def _tell_of_wakeups(self, is_durable: bool) -> None:
        for notify in tuple(self.on_wakeup):
            notify()


P = TypeVar("P", bound=Procedure[Any])


def _open(ledger: Ledger, kind: type[P], submission: Submission[Any]) -> P:
    return kind(ledger, submission, lock_signer(ledger, submission.request))


def _decide(procedure: Procedure[Any], recall: bool = False) -> Verdict:
    ledger, request, actor = procedure.ledger, procedure.request, procedure.actor

    # 2. Repeat?
    intent = _intent(procedure.submission)
    first = approvals.earlier.first(ledger.tx, signer=request.signer, request_id=request.request_id)
    if first and first.verdict:
        if first.intent == ERASED:
            raise Erased.of("the content of the request with this idempotency key")
        if first.intent == SET_ASIDE:
            raise SetAside
        if first.intent != intent:
            raise Invalid("the idempotency key was already used for a different request", "Use a new key for each.")
        verdict = procedure.repeat(first.verdict)
        enforcing.detect(ledger)
        return verdict
    procedure.load()
    asking = approving.Asking(procedure, first.approval if first else None, recall)

    # Only agents are subject to the next three steps, so that the operator can always replace a bad constitution.
    denial = None
    if actor:
        # 3. Standing.
        if procedure.needs_standing:
            denial = procedure.check_standing()
        if denial and denial.deny_reason is DenyReason.SUBJECT_QUARANTINED:
            enforcing.note_relapse(procedure)
        denial = denial or asking.check_refusal()
        # 4. Capability.
        denial = denial or procedure.check_capability()
        # 5. Constitution, and then the people whom it says to ask.
        denial = denial or procedure.check_constitution() or asking.check_approval()
        if asking.pending:
            return asking.pending
        asking.close()

    # 6. Effect.
    made = None
    if denial:
        procedure.refuse(denial)
    else:
        made = procedure.take_effect()

    # 7. Detect.
    enforcing.detect(ledger)

    verdict = Verdict(outcome="deny" if denial else "allow", id=made, denial=denial, receipts=tuple(ledger.receipts))
    tables.answers.insert(ledger.tx, AnswerRow(request.signer, request.request_id, intent, verdict))
    return verdict


def _intent(submission: Submission[Any]) -> str | None:
    """What must stay the same under one request id. In a run the id derives from the intent, so none is kept."""
    if submission.request.run:
        return None
    asked = {name: value for name, value in submission.json.items() if name not in _VARIES_BY_ATTEMPT}
    return fingerprint(asked, submission.value)
