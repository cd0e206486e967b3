"""Approvals."""

from pinfold.store.transaction import Transaction


def is_awaited(tx: Transaction, approval: str) -> bool:
    """Whether its request would only be told to wait again."""
    return False
