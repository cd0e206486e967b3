"""Writes a run's old record to its journal: the opening, the effects that it owes, and its steps' answers."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from pydantic import TypeAdapter

from pinfold.app.acting import Caller
from pinfold.migrations.format_1.history import Activity, History
from pinfold.model.base import Frozen
from pinfold.model.calls import CallState, Outcome
from pinfold.model.canonical import fingerprint
from pinfold.model.documents import request_id_of
from pinfold.model.envelope import Purpose, Recipient
from pinfold.model.errors import Invalid
from pinfold.model.receipt import Receipt, ReceiptKind
from pinfold.model.retries import SET_ASIDE, next_name
from pinfold.model.runs import RunInput
from pinfold.model.steps import Entry, Event, deadline_name, note_id
from pinfold.store import chunks, lines, search, sessions, steps, tables
from pinfold.store.records import CallRow, RunRow
from pinfold.store.steps import OPENING
from pinfold.store.transaction import Transaction
from pinfold.swarm.journal import Encoded, Opening

INDEX = "format 1"
"""The id of the entry that holds the `Index`. An old effect has it as its parent until its true one is known."""
SENDS = (ReceiptKind.ENVELOPE_SEND, ReceiptKind.ENVELOPE_FORWARD)

_DIGEST = re.compile("[0-9a-f]{64}")
_SPAN = TypeAdapter(timedelta)


class OldStep(Frozen):
    """A step from the history. Its times are by the gate's clock."""

    key: str
    """What it can be recognised by. Equal steps have the same key."""
    answer: str
    """The id of its entry. There is none if it had not ended, or if a retry has set it aside."""
    began: datetime
    ended: datetime | None = None
    is_abandoned: bool = False


class Index(Frozen):
    steps: list[OldStep]
    """In the order in which they ended."""
    interrupted: set[str]
    """The turns of a graph or a crew that met a wait. Another turn at the same step followed, or was to."""
    inside: dict[str, list[str]]
    """The effects that were made in a turn, in a nested step, or in a step and by one `deed`."""
    deeds: set[str]
    """Such as "calls pay"."""
    retries: int


@dataclass(frozen=True)
class Failure:
    """An entry that holds an error, which may or may not be the one that ended the run."""

    id: str
    text: str
    time: datetime


def turn_id(step: str, waits: int) -> str:
    """An outermost step of a graph or a crew ran again after each wait, and each turn had an entry."""
    return fingerprint(step, waits)


def nested_id(step: str) -> str:
    """Where the entry of a step inside another is moved to."""
    return fingerprint(INDEX, step)


def requests_of(step: str, retries: int) -> Iterator[str]:
    """The ids under which the gate may know a step. Each retry can have given it another."""
    for _ in range(retries + 1):
        yield request_id_of(step)
        step = next_name(step)


def is_carried_over(tx: Transaction, run: str) -> bool:
    """Also true of a run that never had format 1."""
    row = tables.steps.find(tx, run=run, id=OPENING)
    return row is not None and "position" in _stored(tx, row.entry)["value"]


def carry_over(tx: Transaction, run: RunRow, history: History | None, now: datetime) -> list[Failure]:
    """Does nothing for a run that has been carried over. `now` is the time by Temporal's clock.

    Raises `Invalid` for a plain or OpenAI run without a history. Take the lock of the run's agent first.
    """
    return [] if is_carried_over(tx, run.id) else _Conversion(tx, run, history, tx.now - now).write()


class _Conversion:
    def __init__(self, tx: Transaction, run: RunRow, history: History | None, skew: timedelta) -> None:
        self._tx, self._run, self._skew = tx, run, skew
        self._has_history, self._history = history is not None, history or History()
        self._receipts = search.of_run_backwards(tx, run.id)[::-1]
        # What a tool or a guardrail asked for is part of its own step.
        self._requests = {
            each.id: each.request
            for each in self._receipts
            if each.request and each.request.get("run") == run.id and not each.request.get("cannot_wait")
        }
        self._retries = sum(each.kind is ReceiptKind.RUN_RETRY for each in self._receipts)
        self._rows = {row.id: row.entry for row in tables.steps.all(tx, run=run.id)}
        self._has_journal = OPENING in self._rows
        """Only graphs and crews had one."""
        self._interrupted: set[str] = set()
        self._inside: defaultdict[str, list[str]] = defaultdict(list)
        self._failures: list[Failure] = []

    def write(self) -> list[Failure]:
        opening = self._opening()
        if self._has_journal:
            self._convert_journal()
        self._keep_notes()
        activities = [self._history.cancellation] if self._has_journal else self._history.activities
        old_steps = [self._old_step(number, each) for number, each in enumerate(activities) if each]
        effects = self._effects()
        steps.append(self._tx, self._run.id, [event for event, _ in effects])
        index = Index(
            steps=old_steps,
            interrupted=self._interrupted,
            inside=self._inside,
            deeds={deed for _, deed in effects},
            retries=self._retries,
        )
        self._put(INDEX, Entry(value=index.model_dump(mode="json")))
        self._put(OPENING, Entry(value=opening.model_dump(mode="json")))
        return self._failures

    def _opening(self) -> Opening:
        tx, run = self._tx, self._run
        # Whoever started it may be waiting for its output, and the old history holds its content in any case.
        is_in_history = run.envelope_id is None
        if self._has_journal:
            return Opening(**_stored(tx, self._rows[OPENING])["value"], is_in_history=is_in_history)
        if not self._has_history:
            raise Invalid("Temporal no longer has the history of the run, which held its steps", "Start a new run.")
        request, defaults = RunInput.checked("the run's input", **self._history.request), self._history.defaults
        delivery = tables.deliveries.find(tx, envelope_id=run.envelope_id, agent=run.agent)
        caller = Caller(
            agent=run.agent,
            run=run.id,
            context=request.context | defaults if defaults else request.context,
            context_class=run.agent,
            session=run.session,
            on_behalf_of=run.on_behalf_of,
            message=delivery.heading if delivery else None,
            stream=request.stream,
            is_written=request.is_written and not delivery,
        )
        return Opening(
            caller=caller,
            input=request.input,
            root=run.execution,
            continues_with_last_agent=request.continue_with_last_agent,
            is_in_history=is_in_history,
        )

    def _convert_journal(self) -> None:
        """Most entries stay as they are, such as those of waits and of `remember`."""
        # A person's answer can have any shape.
        prompts = {each["request_id"] for each in self._requests.values() if each["type"] == "pinfold.input_request"}
        for id, row in list(self._rows.items()):
            if len(id) == 128:  # A mark: the fingerprint of an outermost step and a deed, then the effect's step.
                self._inside[id[:64]] += requests_of(id[64:], self._retries)
                continue
            kept = _stored(self._tx, row)
            entry = Entry(**{name: kept[name] for name in ("value", "raised", "changes") if name in kept})
            if "interrupted_by" in kept:
                self._interrupted.add(id)
                self._put(id, Entry())
            elif "failed_at" in kept:
                text = (entry.raised.text or entry.raised.kinds[0][1]) if entry.raised else kept["setback"]
                self._failures.append(Failure(id, text, datetime.fromisoformat(kept["failed_at"])))
                self._put(id, entry)
            elif _is_nested(entry.value) and prompts.isdisjoint(requests_of(id, self._retries)):
                value, made = entry.value
                self._inside[id] += (each for _, step in made for each in requests_of(step, self._retries))
                tables.steps.delete(self._tx, run=self._run.id, id=id)
                self._put(nested_id(id), Entry(value=value, changes=entry.changes))
        for id, turn in self._history.turns.items():
            self._inside[id] += (self._requests[each]["request_id"] for each in turn.receipts if each in self._requests)

    def _keep_notes(self) -> None:
        run, history = self._run, self._history
        for step, (began, span) in history.waits.items():
            if step not in self._rows:
                self._note(deadline_name(step), (began + self._skew + _SPAN.validate_python(span)).isoformat())
        # The user's own store may have been given this turn already, and the run must not meet it there.
        if history.session is not None and lines.owner_of_name(self._tx, run.app, run.session or ""):
            self._note(sessions.HISTORY, history.session)
        # Format 1 continued with an agent even if a handoff's filter stood before it.
        if any(each.get("unchosen") for each in self._requests.values()):
            self._note("continues with the last agent", True)

    def _old_step(self, number: int, activity: Activity) -> OldStep:
        # Under its request's id if it has one, as its effect is.
        requests = (self._requests[each]["request_id"] for each in activity.receipts if each in self._requests)
        answer, ended = next(requests, fingerprint(INDEX, number)), activity.ended and activity.ended + self._skew
        if entry := activity.entry:
            self._put(answer, entry)
            if ended and (text := _error_in(entry)):
                self._failures.append(Failure(answer, text, ended))
        began = activity.began + self._skew
        return OldStep(key=activity.key, answer=answer, began=began, ended=ended, is_abandoned=activity.is_abandoned)

    def _effects(self) -> list[tuple[Event, str]]:
        """Each under its request's id, and with its deed."""
        turns = self._history.turns.items()
        are_receipts_lost = not self._has_history or any(
            id in self._rows and not it.has_all_receipts for id, it in turns
        )
        placed = {effect for effects in self._inside.values() for effect in effects}
        resolved = {
            each.evidence["call"]: each.evidence for each in self._receipts if each.kind is ReceiptKind.TOOL_RESOLVE
        }
        effects: list[tuple[Event, str]] = []
        failures: set[str] = set()
        for receipt in (each for each in self._receipts if each.id in self._requests):
            request = self._requests[receipt.id]
            id = request["request_id"]
            made: str | None
            if call := self._call_of(receipt):
                deed, made, shown_as = f"calls {call.tool}", call.id, "call_tool"
                has_failed_to_happen = call.id in resolved and not resolved[call.id]["happened"]
                entry = None if has_failed_to_happen else self._outcome(call)
                # Without its turn's receipts, nothing says whether an idempotent call was inside a finished step.
                is_excused = has_failed_to_happen or (
                    call.on_retry == "repeat" and are_receipts_lost and id not in placed
                )
                if self._has_journal and entry and entry.value["status"] == "failed":
                    # A node's next try made a failed call anew, even after a fallback. Today that failure stands.
                    arguments = tables.get_content(self._tx, call.arguments_digest).value
                    is_excused |= (failure := fingerprint(receipt.agent, call.tool, arguments)) in failures
                    failures.add(failure)
            elif receipt.kind in SENDS:
                purpose, made = Purpose(request["purpose"]), receipt.evidence.get("envelope")
                deed = f"{purpose.verb} {Recipient(**request['recipient'])}"
                shown_as = "hand_off" if purpose is Purpose.HANDOFF else "send"
                entry = Entry(value={"outcome": "allow", "id": made}) if made else None
                is_excused = purpose is Purpose.ANSWER  # A run never sends a second, whatever its step is named.
            else:
                continue
            if tables.answers.get(self._tx, signer=request["signer"], request_id=id).intent == SET_ASIDE:
                entry, is_excused = None, True
            if entry and id not in self._rows:
                self._put(id, entry)
            about: dict[str, Any] = {"what": f"{receipt.agent} {deed}", "shown_as": shown_as, "made": made}
            event = Event(
                position=len(effects) + 1, kind="effect", step=id, parents=(INDEX,), is_excused=is_excused, **about
            )
            effects.append((event, deed))
        return effects

    def _call_of(self, receipt: Receipt) -> CallRow | None:
        is_call = receipt.kind is ReceiptKind.TOOL_CALL
        return tables.calls.find(self._tx, id=receipt.evidence["call"]) if is_call else None

    def _outcome(self, call: CallRow) -> Entry | None:
        """None where the gate is to be asked again: for a call that has not ended, and for a sub-agent."""
        if call.state is not CallState.DONE or call.on_retry == "resume" or not call.result_status:
            return None
        outcome = Outcome.reported(call.result_status, tables.get_content(self._tx, call.result_digest or "").value)
        changed = self._rows.get(fingerprint("changes", call.id))
        return Entry(value=dict(outcome), changes=_stored(self._tx, changed)["changes"] if changed else None)

    def _note(self, name: str, value: Any) -> None:
        if note_id(name) not in self._rows:
            self._put(note_id(name), Entry(value=value))

    def _put(self, id: str, entry: Entry) -> None:
        """In place of any earlier one. What the run had kept is not refused for its size now."""
        encoded = Encoded.of(self._run.id, id, entry, sys.maxsize)
        if id in self._rows:
            tables.steps.delete(self._tx, run=self._run.id, id=id)
        encoded.put(self._tx)
        self._rows[id] = encoded.row.entry


def _stored(tx: Transaction, row: bytes) -> Any:
    kept = json.loads(row)
    return json.loads(chunks.joined(tx, kept)) if isinstance(kept, str) else kept


def _is_nested(value: Any) -> bool:
    """A step inside another kept its value together with the deed and the step of each effect that it had made."""

    def is_effect(made: Any) -> bool:
        return isinstance(made, list) and len(made) == 2 and bool(_DIGEST.fullmatch(str(made[1])))

    return isinstance(value, list) and len(value) == 2 and isinstance(value[1], list) and all(map(is_effect, value[1]))


def _error_in(entry: Entry) -> str | None:
    """Of a step that the gate does not answer: a model call, a guardrail, or a look for a reply."""
    if entry.raised:
        return entry.raised.text
    if isinstance(entry.value, dict) and entry.value.keys() == {"reply", "hopeless"} and not entry.value["reply"]:
        return str(entry.value["hopeless"] or "no reply came within")
    return None
