"""Receipts in the order of the log."""

import re
import time
from collections.abc import Iterator

from pinfold.model.errors import Invalid, nearest
from pinfold.model.receipt import Receipt, ReceiptKind
from pinfold.store import search
from pinfold.store.search import ReceiptFilter
from pinfold.swarm import views
from pinfold.swarm.core import Core

_POLL_SECONDS = 0.2
_WHOLE_RUN_ID = re.compile("[0-9a-f]{32}")


def receipt_filter(
    core: Core, kind: str | None, agent: str | None, run: str | None, on_behalf_of: str | None
) -> ReceiptFilter:
    """A misspelt filter would match nothing, and read as "nothing happened"."""
    if kind is not None and kind not in list(ReceiptKind):
        raise Invalid(f"{kind[:64]!r} is not a kind of receipt", nearest(kind, map(str, ReceiptKind)))
    if run is not None:
        found = core.database.read(lambda tx: views.find_run(tx, run))
        # A run has no row just before its start, nor ever if that was refused.
        if found is None and not _WHOLE_RUN_ID.fullmatch(run):
            raise views.no_such_run(run)
    return ReceiptFilter(
        kind and str(kind),
        agent and core.agent(agent).name,
        found.id if run and found else run,
        core.end_user(on_behalf_of),
    )


def listing(core: Core, only: ReceiptFilter, follow: bool = False) -> Iterator[tuple[int, Receipt]]:
    """Each matching receipt once, with its position, in that order."""
    start = 0
    while True:
        end = core.sequencer.catch_up()
        for entry in search.in_log(core.database, only, start, end):
            yield entry.position, Receipt.model_validate_json(entry.document)
        if not follow:
            return
        start = end
        time.sleep(_POLL_SECONDS)
