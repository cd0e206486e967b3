"""Judges new receipts under the shadow constitution. It follows the log, so no decision depends on it."""

import asyncio
import logging
import threading
from functools import partial

from pinfold.model.errors import PinfoldError
from pinfold.model.rehearsal import Finding, Findings
from pinfold.model.times import Time
from pinfold.store import shadows
from pinfold.store.shadows import DisagreementRow, ShadowRow
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.recorded import with_id
from pinfold.swarm.rehearsal.rejudging import Rejudging

logger = logging.getLogger("pinfold")
LOOK_SECONDS = 1.0


class ShadowInfo(Findings):
    id: str
    policy_file: str
    engine_file: str
    since: Time
    latest: tuple[Finding, ...]
    """Of its disagreements, the newest first."""


class Follower:
    """Any number may run at once. Each judges what is new, and the first to write it down wins."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._following: tuple[str, Rejudging] | None = None
        self._turn = threading.Lock()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            try:
                while await asyncio.to_thread(self.step):
                    pass
            except Exception as error:
                level = logging.DEBUG if isinstance(error, PinfoldError) else logging.ERROR
                logger.log(level, "The shadow constitution is behind the log: %s", error)

    def step(self, end: int | None = None) -> bool:
        """Judges a page of the log before the position `end`. False if there was nothing to judge."""
        with self._turn:
            # Taken out, so that one which fails halfway is not used again.
            following, self._following = self._following, None
            if (shadow := self._core.database.read(shadows.current.find)) is None:
                return False
            size = self._core.sequencer.catch_up()
            rejudging = following[1] if following and following[0] == shadow.id else self._begin(shadow)
            page = next(rejudging.pages(size if end is None else end), [])
            found = [each.finding for each in page if each.finding and each.at.position >= shadow.judged_to]
            # With nothing to note it writes nothing, since its own commit would have the sequencer look again.
            if not found or self._core.database.write(partial(_note, shadow.id, found, rejudging.position)):
                self._following = shadow.id, rejudging
            return bool(page)

    def _begin(self, shadow: ShadowRow) -> Rejudging:
        begun = self._core.database.read(lambda tx: with_id(tx, shadow.receipt_id))
        assert begun, "the log has caught up"
        rejudging = Rejudging(self._core.database, shadow.files, begun.position)
        # What its budgets would hold is known only to whoever has judged it all.
        if not rejudging.constitution.engine.budgets:
            rejudging.position = max(begun.position, shadow.judged_to)
        return rejudging


def info(tx: Transaction, limit: int) -> ShadowInfo | None:
    if (shadow := shadows.current.find(tx)) is None:
        return None
    latest = tuple(row.finding for row in shadows.latest_disagreements.all(tx, limit=limit))
    names = shadow.files.model_dump(include={"policy_file", "engine_file"})
    return ShadowInfo(**dict(shadow.findings), **names, id=shadow.id, since=shadow.since, latest=latest)


def _note(shadow_id: str, found: list[Finding], judged_to: int, tx: Transaction) -> bool:
    """False if the shadow has been replaced."""
    while shadow := shadows.current.find(tx, id=shadow_id):
        new = [finding for finding in found if finding.position >= shadow.judged_to]
        as_read = {"id": shadow_id, "judged_to": shadow.judged_to}
        if not new or shadows.current.update(tx, as_read, judged_to=judged_to, findings=shadow.findings.plus(new)):
            for finding in new:
                if finding.change not in ("unchanged", "not_judged"):
                    shadows.disagreements.insert(tx, DisagreementRow(finding.position, finding))
            return True
    return False
