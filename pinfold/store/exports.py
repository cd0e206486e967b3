"""What a bundle holds beside the receipts."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Table, Text, bindparam, case, func, select

from pinfold.model.content import Content
from pinfold.store import tables
from pinfold.store.declaring import key, metadata, required
from pinfold.store.statements import Executor, Query, Rows

_SMALL_BYTES = 16_384


@dataclass(frozen=True)
class LargeRequestRow:
    """A request that can be larger than a receipt, kept so that its signature can be checked."""

    id: str
    document: str


large_requests = Rows(
    Table("large_requests", metadata, key("id"), required("document")), LargeRequestRow, insert_once=True
)

_contents = tables.contents.c
_small_among = Query(
    lambda digest, encoding, salt, body: (digest, None if body is None else Content(encoding, bytes(body), salt)),
    select(
        _contents.digest,
        _contents.encoding,
        _contents.salt,
        case((func.length(_contents.body) <= _SMALL_BYTES, _contents.body)),
    ).where(_contents.digest.in_([bindparam(slot, type_=Text) for slot in next(tables.batches(["any"]))])),
)


def small_contents(tx: Executor, digests: Iterable[str]) -> dict[str, Content | None]:
    """Those that are stored. None stands for a large one, which is to be read by itself."""
    return dict(row for batch in tables.batches(digests) for row in _small_among.all(tx, **batch))
