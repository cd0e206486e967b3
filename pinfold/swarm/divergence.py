"""Words for a run that has left its record: which effect it did not come to again, and what differs."""

import json
from contextlib import suppress
from typing import Any

from pinfold.model.errors import PinfoldError, RunDiverged, Unavailable
from pinfold.model.raised import full_text
from pinfold.model.steps import Divergence, Event
from pinfold.store import tables
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.resuming import Step

_MOST_DIFFERENCES, _MOST_CHARACTERS = 3, 120
_ABSENT = object()
_ADVICE = (
    "Nothing was repeated. Roll back or mend the code (a clock, an id or a lookup belongs in `pinfold.once`), and run "
    "`pinfold retry`. {}"
)
_TO_SKIP = "With `--skip-recorded`, the run goes on without the recorded step."
_TO_USE = "With `--use-recorded`, the recorded step answers the changed one. With `--skip-recorded`, both are taken."


def diverged(
    core: Core, recorded: Event, owed: int, held: Step | None = None, error: BaseException | None = None
) -> RunDiverged:
    """For code that came to the effect `held` instead, or that ended, with an `error` or without. It blocks.

    With `held` it raises `Unavailable` while the store is down, since only the store can tell what differs.
    """
    before = now = _ABSENT
    try:
        before = core.database.read(lambda tx: _given(tx, recorded.made))
    except PinfoldError as unread:
        if held and isinstance(unread, Unavailable):
            raise
    with suppress(Exception):  # A validator of the user's may raise anything.
        now = held.given() if held else _ABSENT

    was = f"'{recorded.what}'{'' if before is _ABSENT else f' with {_brief(before)}'}"
    if held is None:
        found = f"its code ended{f' with {full_text(error)}' if error else ''} before it came again to {was}"
    elif held.what == recorded.what:
        differences = [] if _ABSENT in (before, now) else _differences(before, now, "")
        found = f"the step '{held.what}' has changed: {'; '.join(differences[:_MOST_DIFFERENCES]) or f'it was {was}'}"
    else:
        found = (
            f"it came to '{held.what}'{'' if now is _ABSENT else f' with {_brief(now)}'}, where its record has {was}"
        )

    is_alike = held and (held.shown_as == "call_tool") == (recorded.shown_as == "call_tool")
    changed = held.what if held and is_alike else None
    more = f" ({owed - 1:,} later effects were not reached either)" if owed > 1 else ""
    word = _TO_USE if changed else _TO_SKIP
    failure = RunDiverged(f"the run no longer follows its record: {found}{more}", _ADVICE.format(word))
    failure.divergence = Divergence(recorded=recorded.step, changed=changed)
    return failure


def _given(tx: Transaction, made: str | None) -> Any:
    if call := tables.calls.find(tx, id=made):
        return tables.get_content(tx, call.arguments_digest).value
    delivery = tables.deliveries.find(tx, envelope_id=made)
    return tables.get_content(tx, delivery.payload_digest).value if delivery else _ABSENT


def _differences(before: Any, now: Any, path: str) -> list[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        parts = ((key, before.get(key, _ABSENT), now.get(key, _ABSENT)) for key in {**before, **now})
        return [each for key, old, new in parts for each in _differences(old, new, f"{path}.{key}" if path else key)]
    return [] if before == now else [f"{path[:_MOST_CHARACTERS] or 'it'} was {_brief(before)}, and is {_brief(now)}"]


def _brief(value: Any) -> str:
    text = "absent" if value is _ABSENT else json.dumps(value, ensure_ascii=False, default=repr)
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."
