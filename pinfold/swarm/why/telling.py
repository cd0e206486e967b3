"""Puts together the story of a receipt, a run or an agent."""

from collections.abc import Iterable, Iterator
from typing import Any

from pinfold.model.calls import CallState
from pinfold.model.end_users import ANYONE
from pinfold.model.guests import host_execution
from pinfold.model.holdings import in_words
from pinfold.model.identity import Standing
from pinfold.model.receipt import ReceiptKind as Kind
from pinfold.model.runs import RETRIABLE, RunStatus
from pinfold.model.showing import counted, short
from pinfold.model.story import Fact, Moment, Remedy, RuleText, Story
from pinfold.model.summaries import summary
from pinfold.model.verdict import STANDING_REASONS
from pinfold.rules.engine_file import RULES
from pinfold.store import approvals, log, tables
from pinfold.store.records import AgentRow, RunRow
from pinfold.store.transaction import Transaction
from pinfold.swarm import views
from pinfold.swarm.recorded import Decision, PastConstitutions, Placed, decision_at, placed, with_id
from pinfold.swarm.why import judgement, remedies, threads
from pinfold.swarm.why.grounds import Grounds, engine_entry

_ENDINGS = (Kind.EVICT, Kind.AGENT_REVOKE, Kind.AGENT_OPERATOR_REVOKE)
_REFUSALS = (Kind.CAPABILITY_DENY, Kind.CONSTITUTION_DENY)
_MOST_MOMENTS = 40
_MOST_CAPABILITIES = 8


class Teller:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._past = PastConstitutions()

    def of_receipt(self, at: Placed) -> Story:
        tx, receipt = self._tx, at.receipt
        settled = threads.decision_behind(tx, at)
        decision = decision_at(tx, settled)
        after = _in_order([*threads.consequences(tx, settled), *self._chain_through(at)], later_than=settled)
        before = _in_order([*self._leading_to(settled), *self._offences_beside(after)], earlier_than=settled)
        parts: dict[str, Any] = {"now": [], "remedies": [], "rules": [], "facts": [], "notes": []}
        if agent := tables.agents.find(tx, name=receipt.agent):
            parts["now"], parts["remedies"] = remedies.standing(tx, agent, receipt.end_user)
        if decision:
            self._add_judgement(decision, parts)
        parts["rules"] += self._enforcement_rules([*before, *after])
        if (left_out := max(len(before), len(after)) - _MOST_MOMENTS) > 0:
            parts["notes"].append(f"{counted(left_out, 'further receipt')} of this story are not shown.")
        return Story(
            about="receipt",
            id=at.id,
            headline=summary(receipt),
            agent=receipt.agent,
            run=receipt.run or settled.receipt.run,
            end_user=receipt.end_user,
            decision=_moment(settled),
            before=tuple(map(_moment, before[-_MOST_MOMENTS:])),
            after=tuple(map(_moment, after[:_MOST_MOMENTS])),
            **parts,
        )

    def of_agent(self, agent: AgentRow) -> Story:
        tx, name, end = self._tx, agent.name, log.size(self._tx)
        own, chains = agent.standing(tx.now), tables.open_chains_for.all(tx, agent=name, acting_for=ANYONE)
        case = next(iter(tables.latest_cases.all(tx, agent=name, limit=1)), None)
        if case and not chains:
            chains = tables.open_chains_for.all(tx, agent=name, acting_for=case.acting_for)
            chains = chains or tables.chains.all(tx, id=case.evicted_by)
        chain = max(chains, key=lambda each: (bool(each.quarantined_at), each.stage_at), default=None)
        if own in (Standing.EVICTED, Standing.REVOKED):
            telling = threads.latest(tx, name, _ENDINGS, end)
        elif chain and (at := with_id(tx, chain.receipt_id)):
            telling = [at]
        else:
            telling = threads.latest(tx, name, (*_REFUSALS, Kind.APPROVAL_REQUEST), end)
        story = self.of_receipt((telling or threads.latest(tx, name, [Kind.AGENT_REGISTER], end))[0])
        cases = [f"It has a chain or an eviction for {counted(agent.cases, 'end user')}."] if agent.cases else []
        if chain or own in (Standing.EVICTED, Standing.REVOKED):
            headline = story.headline
        else:
            lately = (
                f"The last time that it was held up: {story.headline}" if telling else "It has been refused nothing"
            )
            headline = f"{name} is {own}. {lately}"
        return story.model_copy(
            update={"about": "agent", "id": name, "headline": headline, "now": (*story.now, *cases)}
        )

    def of_run(self, run_id: str, run: RunRow | None) -> Story:
        """A run whose start was refused has receipts, and no row."""
        tx, receipts = self._tx, threads.of_run(self._tx, run_id)
        unknown = {call.receipt_id for call in tables.calls.all(tx, state=CallState.UNKNOWN, run=run_id)}
        waits = [
            at
            for at in receipts
            if at.outcome == "pending" and approvals.is_awaited(tx, at.receipt.evidence["approval"])
        ]
        refusals = [at for at in receipts if at.outcome == "deny"]
        stuck = [at for at in receipts if at.id in unknown] or waits
        story = self.of_receipt((stuck or refusals or receipts)[-1])
        state = (
            "was refused at its start"
            if run is None
            else "is held since a restore"
            if run.held
            else "is running"
            if run.status is RunStatus.RUNNING
            else f"ended as {run.status}"
        )
        headline = f"The run {short(run_id)} of {receipts[0].receipt.agent if run is None else run.agent} {state}"
        if stuck or refusals:
            headline += ": " if stuck or run is None else f", with {counted(len(refusals), 'refusal')}. The last: "
            headline += story.headline
        now, fixes = list(story.now), list(story.remedies)
        if (
            run
            and run.status is not RunStatus.COMPLETED
            and (error := tables.find_content(tx, run.result_digest or ""))
        ):
            now.insert(0, f"Its error: {judgement.clipped(str(error.value))}")
        for prompt in tables.open_prompts_of.all(tx, run=run_id):
            fixes.append(
                Remedy(
                    words="It waits for a person's answer",
                    command=f"pinfold answer {short(prompt.id)} ANSWER --type TYPE",
                )
            )
        if run and run.held:
            fixes.append(
                Remedy(words="See what it may have done since, and resume or cancel it", command="pinfold held")
            )
        if run and run.status in RETRIABLE and not host_execution(run.execution):
            fixes.append(Remedy(words="Once that is mended, have it go on", command=f"pinfold retry {short(run.id)}"))
        told = {"about": "run", "id": run_id, "run": run_id, "headline": headline}
        return story.model_copy(update={**told, "now": tuple(now), "remedies": tuple(fixes)})

    def _add_judgement(self, decision: Decision, parts: dict[str, Any]) -> None:
        tx, version = self._tx, decision.evidence.get("constitution_version")
        parsed = self._past.get(tx, version) if version else None
        parts["request"] = list(judgement.request(tx, decision))
        parts["checks"] = judgement.checks(tx, decision, self._steps(decision.at))
        parts["now"] += remedies.approval_now(tx, decision)
        parts["remedies"] += remedies.for_decision(tx, decision, parsed)
        if parsed:
            grounds = Grounds(tx, decision, parsed)
            parts["rules"] += grounds.rules()
            parts["facts"] += grounds.facts()
            if grounds.is_erased:
                parts["notes"].append(
                    "The request's content has been erased, and with it the values that the rules read."
                )
            if (active := tables.swarm.get(tx).constitution_version) != version:
                parts["notes"].append(f"It was judged under version {version}. Version {active} is active now.")
        elif parts["checks"][-1].name == "capability" and decision.outcome == "deny":
            parts["facts"] += self._capabilities(decision)

    def _steps(self, settled: Placed) -> list[Placed]:
        steps, at = [], settled
        while step := next((each for each in threads.causes(self._tx, at) if each.receipt.kind in threads.STEPS), None):
            steps.append(at := step)
        return steps

    def _leading_to(self, settled: Placed) -> Iterator[Placed]:
        """Its causes, but for the gate's own steps. For an agent that was stopped, what stopped it."""
        tx, receipt = self._tx, settled.receipt
        for at in (settled, *self._steps(settled)):
            yield from (cause for cause in threads.causes(tx, at) if cause.receipt.kind not in threads.STEPS)
        if receipt.agent and receipt.evidence.get("deny_reason") in STANDING_REASONS:
            stops = threads.latest(tx, receipt.agent, (Kind.QUARANTINE, *_ENDINGS), settled.position, limit=32)
            for stop in [each for each in stops if each.receipt.end_user in (None, receipt.end_user)][:1]:
                yield from self._chain_through(stop)

    def _chain_through(self, at: Placed) -> list[Placed]:
        """The receipt and, if it is a chain's, the stages and offences before it and the stages after it."""
        found, stage = [at], at
        while stage.receipt.kind in threads.STAGES and (earlier := threads.causes(self._tx, stage)):
            found += earlier
            stage = earlier[0]
        return found + (threads.consequences(self._tx, at) if at.receipt.kind in threads.STAGES else [])

    def _offences_beside(self, after: list[Placed]) -> list[Placed]:
        return [cause for at in after if at.receipt.kind is Kind.DETECT for cause in threads.causes(self._tx, at)]

    def _enforcement_rules(self, moments: list[Placed]) -> Iterator[RuleText]:
        for detection in (at for at in moments if at.receipt.kind is Kind.DETECT):
            (activation,) = log.entries(
                self._tx, 0, detection.position, 1, kind=Kind.CONSTITUTION_ACTIVATE, backwards=True
            )
            version, name = placed(activation).receipt.evidence["version"], detection.receipt.evidence["rule"]
            parsed = self._past.get(self._tx, version)
            for number, rule in enumerate(parsed.engine.enforcement_rules):
                if rule.name == name:
                    yield engine_entry(parsed, version, (RULES, number), name, "counted the offences")

    def _capabilities(self, decision: Decision) -> Iterator[Fact]:
        held = tables.capabilities.all(self._tx, subject=decision.at.receipt.agent)
        for row in [row for row in held if row.document.time <= decision.at.receipt.time][-_MOST_CAPABILITIES:]:
            info = views.capability_info(self._tx, row)
            source = f"issued by {info.issuer}, and now {info.status}"
            yield Fact(name=f"capability {short(row.id)}", value=in_words(info), source=source, receipt=row.receipt_id)


def _in_order(
    receipts: Iterable[Placed], earlier_than: Placed | None = None, later_than: Placed | None = None
) -> list[Placed]:
    first, end = later_than.position + 1 if later_than else 0, earlier_than.position if earlier_than else float("inf")
    return sorted({at.id: at for at in receipts if first <= at.position < end}.values(), key=lambda at: at.position)


def _moment(at: Placed) -> Moment:
    return Moment(id=at.id, kind=at.receipt.kind, time=at.receipt.time, words=summary(at.receipt))
