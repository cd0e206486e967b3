"""Finds what a name or the start of an id stands for."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from pinfold.model.errors import Invalid, nearest
from pinfold.model.story import Story
from pinfold.store import approvals, log, search, tables
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.recorded import placed, with_id
from pinfold.swarm.why.telling import Teller

_HEXADECIMAL = re.compile("[0-9a-f]{1,64}")
_Found = tuple[str, Callable[[], Story]]


def why(core: Core, reference: str) -> Story:
    core.sequencer.catch_up()
    return core.database.read(partial(_story, reference.strip()))


def _story(reference: str, tx: Transaction) -> Story:
    teller = Teller(tx)
    if not (reference and reference.isprintable()):
        raise Invalid(f"{reference[:64]!r} is no name or id")
    if agent := tables.agents.find(tx, name=reference):
        return teller.of_agent(agent)
    if runs := tables.runs.all(tx, workflow_id=reference):
        run = max(runs, key=lambda each: each.started_at)
        return teller.of_run(run.id, run)
    found = list(_by_id(tx, teller, reference.lower())) if _HEXADECIMAL.fullmatch(reference.lower()) else []
    # Every agent is read only for what is plainly no id.
    agents = [] if found and len(reference) > 6 else tables.agents.all(tx)
    named = [each for each in agents if each.name.casefold().startswith(reference.casefold())]
    found += [(f"the agent {each.name}", partial(teller.of_agent, each)) for each in named]
    if len(found) > 1:
        raise Invalid(f"{reference!r} could be {' or '.join(words for words, _ in found[:3])}", "Give more of it.")
    if not found:
        advice = nearest(reference, [each.name for each in agents]) or "`pinfold receipts` and `pinfold runs` show ids."
        raise Invalid(f"there is no receipt, run or agent {reference[:64]!r}", advice)
    return found[0][1]()


def _by_id(tx: Transaction, teller: Teller, prefix: str) -> Iterator[_Found]:
    """Also the ids that other commands print: of approvals, calls and envelopes."""
    for entry in log.with_id(tx, prefix):
        yield f"the receipt {entry.id[:16]}", partial(teller.of_receipt, placed(entry))
    runs = tables.starting_with(tx, tables.runs, prefix)
    for run in runs:
        yield f"the run {run.id[:16]}", partial(teller.of_run, run.id, run)
    for refused in () if runs else search.runs_starting_with(tx, prefix):
        yield f"the run {refused[:16]}", partial(teller.of_run, refused, None)
    others = {
        **{f"the approval {r.id[:16]}": r.receipt_id for r in tables.starting_with(tx, approvals.approvals, prefix)},
        **{f"the call {row.id[:16]}": row.receipt_id for row in tables.starting_with(tx, tables.calls, prefix)},
        **{f"the envelope {r.envelope_id[:16]}": r.receipt_id for r in search.deliveries_starting_with(tx, prefix)},
    }
    for words, receipt_id in others.items():
        # Advice has the id of its receipt.
        if not receipt_id.startswith(prefix) and (at := with_id(tx, receipt_id)):
            yield words, partial(teller.of_receipt, at)
