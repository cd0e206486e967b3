"""The requests with which clients start runs. Each is stored before its run exists, and the run may never start.

A request is one row of `contents`. Its owner is `input/END_USER/WORKFLOW_ID`, by which an erasure finds it.
"""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Text, bindparam, select

from pinfold.model.content import Content
from pinfold.model.end_users import NOBODY
from pinfold.model.kept_errors import KeptError
from pinfold.store import tables
from pinfold.store.statements import Query
from pinfold.store.transaction import Transaction

_PREFIX, _ERROR_PREFIX = "input/", "input-error/"
_contents = tables.contents.c
_owners = select(_contents.owner).where(_contents.owner.like(bindparam("pattern", type_=Text))).distinct()
_owners_like = Query(str, _owners)
_owners_before = Query(str, _owners.where(_contents.stored_at < bindparam("before")))


@dataclass(frozen=True)
class Owner:
    """Whose request it is."""

    end_user: str | None
    """The pseudonym."""
    workflow_id: str

    @classmethod
    def named(cls, name: str) -> "Owner":
        end_user, _, workflow_id = name.removeprefix(_PREFIX).partition("/")
        return cls(None if end_user == NOBODY else end_user, workflow_id)

    @property
    def name(self) -> str:
        return f"{_PREFIX}{self.end_user or NOBODY}/{self.workflow_id}"


def put(tx: Transaction, request: Content, owner: Owner) -> str:
    return tables.put_content(tx, request, owner.name, tx.now)


def find(tx: Transaction, digest: str, workflow_id: str) -> Content | None:
    """None unless the content was stored as this workflow's request, and has not been erased."""
    row = tables.contents.find(tx, digest=digest)
    # Anyone can name a workflow like an owner, but a workflow's large payloads are stored as bytes.
    if row is None or row.encoding != "json" or not row.owner or not row.owner.startswith(_PREFIX):
        return None
    return Content(row.encoding, row.body, row.salt) if Owner.named(row.owner).workflow_id == workflow_id else None


def put_error(tx: Transaction, error: KeptError, workflow_id: str) -> None:
    """Records why a request did not come to the gate."""
    tables.contents.delete(tx, owner=_ERROR_PREFIX + workflow_id)
    tables.put_content(tx, error.content(), _ERROR_PREFIX + workflow_id, tx.now)


def find_error(tx: Transaction, workflow_id: str) -> KeptError | None:
    row = tables.contents.find(tx, owner=_ERROR_PREFIX + workflow_id, encoding="json")
    return KeptError.model_validate_json(row.body) if row else None


def erase(tx: Transaction, owner: Owner) -> None:
    """If the workflow still waits for a worker, its run will fail at its start."""
    tables.contents.delete(tx, owner=owner.name)
    tables.contents.delete(tx, owner=_ERROR_PREFIX + owner.workflow_id)


def of_end_user(tx: Transaction, end_user: str) -> list[Owner]:
    return list(map(Owner.named, _owners_like.all(tx, pattern=Owner(end_user, "%").name)))


def older_than(tx: Transaction, time: datetime) -> list[Owner]:
    return list(map(Owner.named, _owners_before.all(tx, pattern=f"{_PREFIX}%", before=time)))
