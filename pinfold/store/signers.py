"""Which key each signer has now, and how it came by it."""

from pinfold.model.documents import LOG, OPERATOR
from pinfold.store import tables
from pinfold.store.transaction import Transaction


def current_key_id(tx: Transaction, signer: str) -> str:
    """Of the log, the operator, or an agent that exists."""
    if signer not in (LOG, OPERATOR):
        return tables.agents.get(tx, name=signer.partition(":")[2]).key_id
    swarm = tables.swarm.get(tx)
    latest = swarm.log_key_id if signer == LOG else swarm.operator_key_id
    if latest:
        return latest
    # A rotation may commit between the two reads, and then the first key is no longer the only one.
    had = tables.keys.all(tx, signer=signer)
    return had[0].id if len(had) == 1 else current_key_id(tx, signer)
