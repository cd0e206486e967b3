"""Reads the log as records, all of it or what one agent may see. It holds one page at a time."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import orjson

from pinfold.audit import records
from pinfold.audit.checkpoints import Checkpoint
from pinfold.audit.notes import Note
from pinfold.audit.records import BadRecord, Record
from pinfold.audit.tree import Subtree, subtrees
from pinfold.model.content import Content
from pinfold.model.documents import LOG, OPERATOR, agent_signer
from pinfold.model.receipt import ReceiptKind
from pinfold.store import exports, log, signers, tables
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core

_PAGE = 250

# What is at a position. At the same one, a cut or a checkpoint is before the receipt.
_Stop = tuple[int, Record | None]


class Excerpt:
    def __init__(self, core: Core, agent: str | None, content: bool = True) -> None:
        self._read = core.database.read
        self._agent = agent
        self._content = content

    def records(self, start: int, end: int, notes: Iterable[Note] = (), cuts: Iterable[int] = ()) -> Iterator[Record]:
        """From `start` up to `end`, with `notes` in their places, which must be in order of size.

        No gap spans one of `cuts` or the size of a checkpoint that was handed out, so that those can be checked.
        """
        if start == 0:
            yield self._read(_first_keys)
        checkpoints = ((Checkpoint.of(note).size, records.checkpoint_record(str(note))) for note in notes)
        sizes = heapq.merge(self._handed_out(start, end), sorted(cuts), [end]) if self._agent else ()
        stops = heapq.merge(
            ((size, None) for size in sizes if start <= size <= end),
            (stop for stop in checkpoints if stop[0] >= start),
            self._receipts(start, end),
            key=lambda stop: stop[0],
        )
        while page := list(islice(stops, _PAGE)):
            items: list[Record | Subtree] = []
            for position, record in page:
                items += subtrees(start, position) if self._agent else ()
                items += [record] if record else ()
                start = position + bool(record and record["type"] == records.RECEIPT)
            yield from self._filled(items)

    def recorded(self, after: int = -1) -> Iterator[log.CheckpointRow]:
        while rows := self._read(lambda tx: log.recorded(tx, after, _PAGE)):  # noqa: B023 - called at once
            yield from rows
            after = rows[-1].size

    def _handed_out(self, start: int, end: int) -> Iterator[int]:
        for row in self.recorded(start):
            if row.size >= end:
                return
            yield row.size

    def _receipts(self, start: int, end: int) -> Iterator[_Stop]:
        entries: Iterable[log.Entry] = self._entries(start, end, agent=self._agent)
        if self._agent:
            shared = (each for each in self._entries(start, end, kind=ReceiptKind.KEY_ROTATE) if each.agent is None)
            entries = heapq.merge(entries, shared, key=lambda entry: entry.position)
        for entry in entries:
            record = _record(entry)
            # A supervisor's or a person's request would name them, and could not be checked without their own receipts.
            if not self._agent or _signer(record) in (None, LOG, OPERATOR, agent_signer(self._agent)):
                yield entry.position, record

    def _entries(self, start: int, end: int, **only: Any) -> Iterator[log.Entry]:
        while page := self._read(lambda tx: log.entries(tx, start, end, _PAGE, **only)):  # noqa: B023 - called at once
            yield from page
            start = page[-1].position + 1

    def _filled(self, items: list[Record | Subtree]) -> Iterator[Record]:
        gaps = [item for item in items if isinstance(item, Subtree)]
        digests = [[] if isinstance(item, Subtree) else self._digests(item) for item in items]
        hashes = iter(self._read(lambda tx: log.hashes(tx, gaps)))
        stored = self._read(lambda tx: exports.small_contents(tx, (each for some in digests for each in some)))
        for item, its_digests in zip(items, digests, strict=True):
            if isinstance(item, Subtree):
                yield records.gap_record(item.start, item.leaves, next(hashes))
                continue
            yield item
            if "signed" in item.get("evidence", ()):
                yield from self._large_request(item["evidence"]["signed"]["id"])
            for digest in its_digests:
                content = digest in stored and (stored[digest] or self._large_content(digest))
                if content and len(content.body) <= records.MAX_CONTENT_BYTES:
                    yield records.content_record(content)

    def _digests(self, record: Record) -> list[str]:
        if not self._content or (self._agent and _signer(record) != agent_signer(self._agent)):
            return []
        return records.signed_digests(record)

    def _large_request(self, request_id: str) -> Iterator[Record]:
        if not self._agent and (row := self._read(lambda tx: exports.large_requests.find(tx, id=request_id))):
            yield records.request_record(orjson.loads(row.document))

    def _large_content(self, digest: str) -> Content | None:
        return self._read(lambda tx: tables.get_contents(tx, [digest])).get(digest)


def _first_keys(tx: Transaction) -> Record:
    return records.first_keys_record(signers.first_public_key(tx, LOG), signers.first_public_key(tx, OPERATOR))


def _signer(record: Record) -> str | None:
    return record["request"]["signer"] if "request" in record else None


def _record(entry: log.Entry) -> Record:
    try:
        record = records.receipt_record(entry.position, entry.id, orjson.loads(entry.document))
        if (record["kind"], record.get("agent")) == (entry.kind, entry.agent):
            return record
    except (ValueError, KeyError, TypeError):
        pass
    error = BadRecord(
        "the receipt is damaged, or is not the one that the log lists", "Restore the store from a backup."
    )
    error.position = entry.position
    raise error
