"""Every module that declares a table, so that `metadata` is whole."""

from pinfold.store import (
    announcements,
    approvals,
    attestations,
    budgets,
    erasure,
    exports,
    gateway,
    labels,
    log,
    relay,
    signers,
    tables,
    witnesses,
)
from pinfold.store.declaring import metadata

__all__ = ["MODULES", "metadata"]

MODULES = (
    announcements,
    approvals,
    attestations,
    budgets,
    erasure,
    exports,
    gateway,
    labels,
    log,
    relay,
    signers,
    tables,
    witnesses,
)
