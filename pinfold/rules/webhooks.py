"""Which receipts a webhook announces, and when it tries again."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from pinfold.model.engine import Engine
from pinfold.model.receipt import ReceiptKind
from pinfold.model.verdict import DenyReason
from pinfold.model.webhooks import Topic
from pinfold.rules.known import Fault, Known

GIVE_UP_AFTER = timedelta(days=3)
# Each costs the gate a row for every announcement.
_MOST_WEBHOOKS = 16
_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(seconds=5), timedelta(hours=1)
_TOPICS: dict[ReceiptKind, Topic] = {
    ReceiptKind.APPROVAL_REQUEST: "approvals",
    **{kind: "enforcement" for kind in ReceiptKind if kind.startswith("enforcement.")},
}


def topic_of(kind: ReceiptKind, evidence: Mapping[str, Any]) -> Topic | None:
    if kind is ReceiptKind.TOOL_RESULT and evidence["status"] == DenyReason.OUTCOME_UNKNOWN:
        return "unknown_outcomes"
    return _TOPICS.get(kind)


def pause_after(attempts: int) -> timedelta:
    pause: timedelta = _FIRST_PAUSE * 3 ** min(attempts - 1, 10)
    return min(pause, _LONGEST_PAUSE)


def faults(engine: Engine, known: Known) -> Iterator[Fault]:
    if len(engine.webhooks) > _MOST_WEBHOOKS:
        yield ("webhooks",), f"there are more than {_MOST_WEBHOOKS} webhooks", "Let one receiver pass announcements on."
