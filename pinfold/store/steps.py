"""The rows of a run's journal: an entry for each step, batches of events, and the lease of the worker that writes."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import dropwhile

from pydantic import TypeAdapter

from pinfold.model.canonical import fingerprint, sha256
from pinfold.model.steps import Entry, Event, deadline_name, note_id, word_name
from pinfold.store import chunks, tables
from pinfold.store.records import StepRow
from pinfold.store.transaction import Transaction

OPENING = "opening"
WAITING = "waiting"
"""A row that is there while a run that mail started does nothing but wait."""
_LEASE = "lease"
_EVENTS = fingerprint("events")[:32]
_BATCH = TypeAdapter(list[Event])


def entry_of(tx: Transaction, row: StepRow) -> Entry:
    kept = json.loads(row.entry)
    return Entry(**(json.loads(chunks.joined(tx, kept)) if isinstance(kept, str) else kept))


def take_lease(tx: Transaction, run: str, token: str) -> None:
    """Once this has committed, the earlier holder can write nothing, and take no effect."""
    tables.steps.insert(tx, StepRow(run, _LEASE, b"{}"))
    tables.steps.update(tx, {"run": run, "id": _LEASE}, entry=_lease(token))


def holds_lease(tx: Transaction, run: str, token: str) -> bool:
    """It is an update, so that the row stays locked until the transaction ends."""
    held = _lease(token)
    return bool(tables.steps.update(tx, {"run": run, "id": _LEASE, "entry": held}, entry=held))


def end_lease(tx: Transaction, run: str) -> None:
    tables.steps.delete(tx, run=run, id=_LEASE)


def append(tx: Transaction, run: str, events: Sequence[Event]) -> None:
    """An event may be appended twice. It is read once."""
    if events:
        batch = _written(events)
        tables.steps.insert(tx, StepRow(run, f"{_EVENTS}{events[0].position:012x}{sha256(batch)[:16]}", batch))


def read(tx: Transaction, run: str) -> tuple[dict[str, bytes], list[Event]]:
    """The entries as they are stored, by step, and the events in order."""
    rows = tables.steps.all(tx, run=run)
    entries = {row.id: row.entry for row in rows if not row.id.startswith(_EVENTS)}
    return entries, _in_order(row for row in rows if row.id.startswith(_EVENTS))


def events_of(tx: Transaction, run: str) -> list[Event]:
    return _in_order(_batches(tx, run))


def unheard(tx: Transaction, run: str, failed: Collection[str]) -> Iterator[tuple[str, Entry | None]]:
    """The steps with an entry or an effect whose ends the run's code did not wait for, because others had `failed`.

    Notes are among them.
    """
    entries, events = read(tx, run)
    if (ended := _first_end(events, failed)) is None:
        return
    given_up = (each.step for each in events if each.kind == "abandoned" and each.position < ended)
    heard = {*given_up, *(each.step for each in events if each.kind == "end")}
    for step in {*entries, *(each.step for each in events if each.kind == "effect")} - heard:
        yield step, entry_of(tx, StepRow(run, step, entries[step])) if step in entries else None


def set_aside(tx: Transaction, run: str, steps: Collection[str]) -> None:
    """Has these steps taken again. An effect among them is still owed, unless it is excused as well."""
    events = events_of(tx, run)
    ended = _first_end(events, steps)

    def is_undone(event: Event) -> bool:
        # The failure is why the steps beside it were abandoned.
        is_collateral = event.kind == "abandoned" and ended is not None and event.position > ended
        # An excused effect goes too, so that its new call is recorded, and owed.
        is_own = event.kind in ("end", "context", "abandoned") or event.is_excused
        return is_collateral or (event.step in steps and is_own)

    # Later changes to the context build on earlier ones, so only the last can go.
    kept = max((each.position for each in events if each.changes and not is_undone(each)), default=0)

    def undone(event: Event) -> Event:
        if not is_undone(event):
            return event
        return event.model_copy(update={"kind": "context", "changes": event.changes if event.position < kept else ()})

    _amend(tx, run, undone)
    for step in steps:
        for entry in (step, note_id(deadline_name(step))):
            tables.steps.delete(tx, run=run, id=entry)


def excuse(tx: Transaction, run: str, made: Collection[str]) -> None:
    """The run need not come to these calls again, since they did not happen."""
    _amend(tx, run, lambda event: event.model_copy(update={"is_excused": True}) if event.made in made else event)


def alike(tx: Transaction, run: str, step: str) -> list[Event]:
    """The effect of this step, then the later ones with the same `what`."""
    effects = (each for each in events_of(tx, run) if each.kind == "effect")
    later = list(dropwhile(lambda each: each.step != step, effects))
    return [each for each in later if each.what == later[0].what]


def stand_in(tx: Transaction, run: str, effects: Iterable[Event], changed: str) -> None:
    """Lets these effects answer changed ones with that `what`, each in its turn."""
    _amend_each(tx, run, effects, stands_for=changed)


def skip(tx: Transaction, run: str, effects: Iterable[Event]) -> None:
    """The run need not come to these effects again, though they happened."""
    _amend_each(tx, run, effects, is_excused=True)


def note_word(tx: Transaction, run: str, effect: str, stands_for: str) -> None:
    """Like `stand_in` or, given "", like `skip`: for an effect that the run owes from an earlier turn of its thread."""
    tables.steps.delete(tx, run=run, id=(id := note_id(word_name(effect))))
    tables.steps.insert(tx, StepRow(run, id, Entry(value=stands_for).model_dump_json(exclude_none=True).encode()))


def forget(tx: Transaction, run: str, token: str) -> None:
    """Everything but the lease."""
    tables.steps.delete(tx, run=run)
    take_lease(tx, run, token)


def _first_end(events: Iterable[Event], steps: Collection[str]) -> int | None:
    return min((each.position for each in events if each.kind == "end" and each.step in steps), default=None)


def _amend_each(tx: Transaction, run: str, events: Iterable[Event], **fields: object) -> None:
    positions = {each.position for each in events}
    _amend(tx, run, lambda event: event.model_copy(update=fields) if event.position in positions else event)


def _amend(tx: Transaction, run: str, change: Callable[[Event], Event]) -> None:
    for row in _batches(tx, run):
        before = _BATCH.validate_json(row.entry)
        if (after := list(map(change, before))) != before:
            tables.steps.update(tx, {"run": run, "id": row.id}, entry=_written(after))


def _batches(tx: Transaction, run: str) -> list[StepRow]:
    return tables.steps_between.all(tx, run=run, first=_EVENTS, last=_EVENTS + "f" * 32)


def _in_order(batches: Iterable[StepRow]) -> list[Event]:
    events = {event.position: event for row in batches for event in _BATCH.validate_json(row.entry)}
    return sorted(events.values(), key=lambda event: event.order)


def _written(events: Sequence[Event]) -> bytes:
    return _BATCH.dump_json(list(events), exclude_defaults=True)


def _lease(token: str) -> bytes:
    return json.dumps({"value": token}).encode()
