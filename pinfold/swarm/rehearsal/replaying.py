"""A replay of the log under another constitution, summed up."""

from bisect import bisect_left
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from pinfold.audit.bundle import Progress
from pinfold.model.constitution import Files
from pinfold.model.end_users import ANYONE, NOBODY, end_user_in
from pinfold.model.receipt import ReceiptKind
from pinfold.model.rehearsal import Finding, Findings, Replayed, Stopped
from pinfold.model.times import EPOCH
from pinfold.model.verdict import STANDING_REASONS
from pinfold.rules.forecast import Forecast
from pinfold.store import log
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.recorded import placed
from pinfold.swarm.rehearsal.rejudging import Rejudged, Rejudging


def replay(
    core: Core,
    files: Files,
    since: timedelta | None,
    progress: Progress | None,
    each: Callable[[Finding], object] | None,
) -> Replayed:
    end = core.sequencer.catch_up()
    start = 0 if since is None else core.database.read(partial(_first_within, since, end))
    rejudging, findings = Rejudging(core.database, files, start), Findings()
    enforcement = _Enforcement(Forecast(rejudging.constitution.engine.enforcement_rules))
    for page in rejudging.pages(end):
        found = [rejudged.finding for rejudged in page if rejudged.finding]
        findings = findings.plus(found)
        for rejudged in page:
            enforcement.see(rejudged)
        for finding in found:
            if each and finding.change != "unchanged":
                each(finding)
        if progress:
            progress(rejudging.position - start, end - start)
    return Replayed(**dict(findings), stopped=enforcement.stopped())


class _Enforcement:
    def __init__(self, forecast: Forecast) -> None:
        self._forecast = forecast
        self._really_stopped: set[tuple[str | None, str]] = set()

    def see(self, rejudged: Rejudged) -> None:
        receipt, finding = rejudged.at.stub, rejudged.finding
        if receipt.kind in (ReceiptKind.QUARANTINE, ReceiptKind.EVICT):
            acting_for = (receipt.end_user or NOBODY) if "group_by" in receipt.evidence else ANYONE
            self._really_stopped.add((receipt.agent, acting_for))
        if finding and self._forecast.stops(receipt):
            return
        is_undone = finding and finding.now not in (None, finding.was)
        if rejudged.instead or not (is_undone or receipt.evidence.get("deny_reason") in STANDING_REASONS):
            for each in rejudged.instead or [receipt]:
                self._forecast.see(each)

    def stopped(self) -> tuple[Stopped, ...]:
        return tuple(
            Stopped(
                agent=course.agent,
                end_user=end_user_in(course.acting_for),
                rule=course.rule,
                quarantined_at=course.quarantined_at,
                evicted_at=course.evicted_at,
                requests_stopped=course.requests_stopped,
                was_stopped=(course.agent, course.acting_for) in self._really_stopped,
            )
            for course in self._forecast.stopped()
        )


def _first_within(span: timedelta, size: int, tx: Transaction) -> int:
    """Times rise with positions, but for a moment among concurrent decisions."""
    since = tx.now - min(span, tx.now - EPOCH)
    return bisect_left(range(size), since, key=lambda at: placed(log.entries_at(tx, [at])[0]).receipt.time)
