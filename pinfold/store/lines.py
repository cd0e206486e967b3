"""The line in which a session's runs wait, so that they take their turns one at a time and in order."""

import json
from typing import Any

from pinfold.model.canonical import fingerprint
from pinfold.store import tables
from pinfold.store.records import PlaceRow, SessionNameRow, SessionRow, WakeupRow
from pinfold.store.transaction import Transaction


def join(tx: Transaction, place: PlaceRow) -> None:
    """Both the client and the run itself do this, and whichever comes first counts. Take agents' locks before it."""
    tables.sessions.insert(tx, SessionRow(place.session_key))
    tables.locked_session.one(tx, key=place.session_key)
    tables.places.insert(tx, place)


def leave(tx: Transaction, place: PlaceRow) -> bool:
    """The place is kept, so that a client which comes late cannot join again. Returns whether a run is to be woken."""
    join(tx, place)
    tables.places.update(tx, {"run": place.run}, ended=True)
    if following := tables.first_in_line.first(tx, session_key=place.session_key):
        tables.wakeups.insert(tx, WakeupRow("turn", following.workflow_id))
    return following is not None


def rejoin(tx: Transaction, place: PlaceRow) -> bool:
    """False if another turn has come since."""
    join(tx, place)
    if tables.last_in_line.one(tx, session_key=place.session_key).run != place.run:
        return False
    tables.places.update(tx, {"run": place.run}, ended=None)
    return True


def must_wait(tx: Transaction, run: str) -> bool:
    place = tables.places.find(tx, run=run)
    # One that has ended is a run that was reset.
    if place is None or place.ended:
        return False
    first = tables.first_in_line.first(tx, session_key=place.session_key)
    return first is not None and first.seq < place.seq


def last(tx: Transaction, session_key: str) -> Any:
    """What the adapter of the latest completed turn left for the next."""
    return json.loads(tables.sessions.get(tx, key=session_key).last or "null")


def keep_last(tx: Transaction, session_key: str, value: Any) -> None:
    tables.sessions.update(tx, {"key": session_key}, last=json.dumps(value))


def owner_of_name(tx: Transaction, app: str, name: str) -> str | None:
    """The key of the first session of the app that had the name."""
    row = tables.session_names.find(tx, key=fingerprint(app, name))
    return row.session_key if row else None


def claim_name(tx: Transaction, app: str, name: str, session_key: str) -> str | None:
    """Returns its owner."""
    tables.session_names.insert(tx, SessionNameRow(fingerprint(app, name), session_key))
    return owner_of_name(tx, app, name)
