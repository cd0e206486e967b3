"""Follows a receipt's causes back, and its consequences forward. Each search reads a bounded number of receipts."""

from collections.abc import Iterable, Iterator

from pinfold.model.receipt import ReceiptKind as Kind
from pinfold.store import log, search
from pinfold.store.transaction import Transaction
from pinfold.swarm.recorded import Placed, placed, with_id

STAGES = (Kind.DETECT, Kind.COACH, Kind.QUARANTINE, Kind.COUNTERSIGN, Kind.EVICT, Kind.EVICT_TIMEOUT, Kind.REVERSE)
STEPS = (Kind.CAPABILITY_PASS, Kind.CONSTITUTION_PASS)
_LATER = (Kind.APPROVAL_GRANT, Kind.APPROVAL_REJECT, Kind.APPROVAL_EXPIRE, Kind.TOOL_RESOLVE, Kind.INPUT_ANSWER)
_FROM_A_DECISION = (*STAGES, *_LATER, Kind.ENVELOPE_DELIVER, Kind.TOOL_RESULT, Kind.LABEL_REMOVE)
_NEIGHBOURS = 64
_OF_EACH_KIND = 32
_LONGEST_CHAIN = 12
MOST_OF_A_RUN = 2000


def latest(tx: Transaction, agent: str, kinds: Iterable[str], end: int, limit: int = 1) -> list[Placed]:
    """Of each kind, before the position `end`. The newest first."""
    found = (each for kind in kinds for each in log.entries(tx, 0, end, limit, agent=agent, kind=kind, backwards=True))
    return list(map(placed, sorted(found, reverse=True)))


def of_run(tx: Transaction, run: str, end: int | None = None) -> list[Placed]:
    """Its last receipts, oldest first."""
    end = log.size(tx) if end is None else end
    return list(map(placed, search.latest(tx, search.ReceiptFilter(run=run), end, MOST_OF_A_RUN)))[::-1]


def causes(tx: Transaction, at: Placed) -> list[Placed]:
    return sorted(filter(None, (with_id(tx, cause) for cause in at.receipt.causes)), key=lambda each: each.position)


def decision_behind(tx: Transaction, at: Placed) -> Placed:
    """The receipt that settled the request which this one belongs to or follows from. Itself, if there is none."""
    if at.receipt.kind in STEPS and at.outcome is None:
        return next((each for each in consequences(tx, at) if each.outcome), at)
    behind = at
    for _ in range(_LONGEST_CHAIN):
        if behind.outcome or behind.receipt.kind not in _FROM_A_DECISION or not (earlier := causes(tx, behind)):
            break
        # A detection cites its offences, and any other receipt first what it follows from.
        behind = earlier[-1 if behind.receipt.kind is Kind.DETECT else 0]
    return behind


def consequences(tx: Transaction, at: Placed) -> list[Placed]:
    """All that names the receipt as a cause, and so on. Oldest first."""
    known, found = {at.id}, []
    for entry in sorted(set(_candidates(tx, at))):
        # Most candidates are unrelated, and are told so without being parsed.
        if any(each in entry.document for each in known):
            later = placed(entry)
            if known.intersection(later.receipt.causes):
                found.append(later)
                # What a recipient or a new run then did is a story of its own.
                if later.receipt.kind not in (Kind.ENVELOPE_DELIVER, Kind.RUN_START):
                    known.add(later.id)
    return found


def _candidates(tx: Transaction, at: Placed) -> Iterator[log.Entry]:
    start, end, agent = at.position + 1, log.size(tx), at.receipt.agent
    if at.receipt.kind in (Kind.RUN_START, Kind.CAPABILITY_ISSUE, Kind.CAPABILITY_ATTENUATE):
        return  # Every request of the run, or under the capability, names it.
    yield from log.entries(tx, start, end, _NEIGHBOURS)
    for kind in (*STAGES, *_LATER, Kind.TOOL_RESULT) if agent else ():
        yield from log.entries(tx, start, end, _OF_EACH_KIND, agent=agent, kind=kind)
    if at.receipt.run:
        of_its_run = search.latest(tx, search.ReceiptFilter(run=at.receipt.run), end, MOST_OF_A_RUN)
        yield from (entry for entry in of_its_run if entry.position >= start)
