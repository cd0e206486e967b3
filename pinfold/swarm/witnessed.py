"""The operator's list of witnesses."""

from datetime import datetime
from functools import partial
from typing import Self

from pinfold.audit.cosignatures import cosignature_by, witness_key
from pinfold.audit.notes import Note
from pinfold.model.base import Frozen
from pinfold.model.errors import Invalid, nearest
from pinfold.store import witnesses
from pinfold.store.transaction import Transaction
from pinfold.store.witnesses import WitnessRow
from pinfold.swarm.core import Core
from pinfold.swarm.cosigning import cosigned_checkpoint

MAX_WITNESSES = 32


class WitnessInfo(Frozen):
    name: str
    key: str
    url: str
    size: int | None
    """Of the newest checkpoint that it has cosigned."""
    cosigned_at: datetime | None
    """By the witness's clock."""
    error: str | None
    forked: bool

    @classmethod
    def of(cls, row: WitnessRow) -> Self:
        found = cosignature_by(witness_key(row.verifier_key), Note.parse(row.note)) if row.note else None
        size, time = (row.size, found[0]) if found else (None, None)
        status = {"size": size, "cosigned_at": time, "error": row.error, "forked": row.forked}
        return cls(name=row.name, key=row.verifier_key, url=row.url, **status)


class Witnessed:
    """The part of `Swarm` that is about witnesses."""

    _core: Core

    def add_witness(self, url: str, key: str) -> WitnessInfo:
        """Asks it at once, and keeps it even if it does not answer. Adding it again changes its URL."""
        parsed, url = witness_key(key), _checked(url)

        def add(tx: Transaction) -> None:
            others = [row for row in witnesses.rows.all(tx) if row.verifier_key != str(parsed)]
            for other in (witness_key(row.verifier_key) for row in others):
                if other.name == parsed.name or other.public_key == parsed.public_key:
                    raise Invalid(f"the witness {other.name} has this name or key already", "Remove it first.")
            if len(others) >= MAX_WITNESSES:
                raise Invalid(f"the swarm has {MAX_WITNESSES} witnesses, which is the limit", "Remove one first.")
            witnesses.rows.insert(tx, WitnessRow(parsed.name, str(parsed), url, tx.now))
            witnesses.rows.update(tx, {"verifier_key": str(parsed)}, url=url)

        self._core.database.write(add)
        cosigned_checkpoint(self._core, only=parsed.name)
        return WitnessInfo.of(self._core.database.read(partial(_named, parsed.name)))

    def witnesses(self) -> list[WitnessInfo]:
        return list(map(WitnessInfo.of, self._core.database.read(witnesses.rows.all)))

    def remove_witness(self, name: str) -> None:
        """Later bundles lack its cosignature."""
        self._core.database.write(lambda tx: witnesses.rows.delete(tx, name=_named(name.strip(), tx).name))


def _named(name: str, tx: Transaction) -> WitnessRow:
    known = {row.name: row for row in witnesses.rows.all(tx)}
    if name not in known:
        raise Invalid(f"there is no witness {name[:128]!r}", nearest(name, known))
    return known[name]


def _checked(url: str) -> str:
    from pinfold.audit.submissions import ADD_CHECKPOINT
    from pinfold.remote.connection import checked_url

    try:
        # Plain HTTP will do, since both sides sign what they say.
        return checked_url(url, allow_http=True).removesuffix(ADD_CHECKPOINT)
    except Invalid as error:
        raise Invalid(error.message, "Give the witness's, such as https://witness.example.com.") from None
