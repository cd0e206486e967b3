"""Each run's events, numbered without gaps in the order of their commits, so that a reader can never skip one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from pinfold.model.events import Event, Happening
from pinfold.store import tables
from pinfold.store.records import EventRow, StreamRow
from pinfold.store.transaction import Transaction

_CONTENT_NAMES = {"tool_call": "arguments", "tool_result": "result", "wait": "question"}


@dataclass(frozen=True)
class Told:
    happening: Happening
    content_digest: str | None = None
    attempt: str | None = None
    """Of a model call, for its `model` event and its text."""


def begin(tx: Transaction, run: str) -> None:
    tables.streams.insert(tx, StreamRow(run))


def end(tx: Transaction, run: str) -> None:
    """A tool's late outcome may still follow."""
    tables.streams.update(tx, {"run": run}, ended_at=tx.now)


def reopen(tx: Transaction, run: str) -> None:
    if not tables.streams.update(tx, {"run": run}, ended_at=None):
        begin(tx, run)


def append(tx: Transaction, run: str, news: Sequence[Told]) -> int | None:
    """Returns the number of the last event that it added. It locks the stream, so take every other lock first."""
    if (stream := tables.locked_stream.first(tx, run=run)) is None:
        return None
    length = stream.length
    for told in news:
        happening, opens = told.happening, told.happening.kind == "model"
        if told.attempt:
            latest = tables.latest_attempt.first(tx, run=run, call=happening.call)
            if opens and latest:
                happening = happening.model_copy(update={"kind": "retry"})
            elif not opens and (latest != told.attempt or stream.ended_at):
                continue  # Temporal has given this attempt up, and its worker does not know yet.
        length += 1
        opening = (happening.call, told.attempt) if opens else (None, None)
        tables.events.insert(tx, EventRow(run, length, tx.now, happening, told.content_digest, *opening))
    tables.streams.update(tx, {"run": run}, length=length)
    return length if length > stream.length else None


def read(tx: Transaction, run: str, after: int, limit: int) -> list[Event]:
    rows = tables.events_after.all(tx, run=run, after=after, limit=limit)
    contents = tables.get_contents(tx, filter(None, (row.content_digest for row in rows)))

    def whole(row: EventRow) -> Event:
        fields = dict(row.happening)
        if content := contents.get(row.content_digest or ""):
            fields["data"] = {**row.happening.data, _CONTENT_NAMES[row.happening.kind]: content.value}
        return Event(**fields, id=row.number, time=row.time)

    return list(map(whole, rows))


def lengths(tx: Transaction, runs: Iterable[str]) -> dict[str, int]:
    """Of the runs that have started."""
    return {row.run: row.length for batch in tables.batches(runs) for row in tables.streams_among.all(tx, **batch)}


def forget(tx: Transaction, runs: Iterable[str]) -> None:
    for run in sorted(runs):
        tables.streams.delete(tx, run=run)
        tables.events.delete(tx, run=run)


def ended_before(tx: Transaction, time: datetime, limit: int) -> list[str]:
    return [row.run for row in tables.ended_streams.all(tx, before=time, limit=limit)]
