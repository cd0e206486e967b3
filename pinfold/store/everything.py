"""Every module that declares a table, so that `metadata` is whole."""

from pinfold.store import (
    announcements,
    approvals,
    attestations,
    backlog,
    budgets,
    erasure,
    exports,
    gateway,
    labels,
    log,
    logins,
    refusals,
    relay,
    shadows,
    signers,
    tables,
    tallies,
    witnesses,
)
from pinfold.store.declaring import metadata

__all__ = ["MODULES", "metadata"]

MODULES = (
    announcements,
    approvals,
    attestations,
    backlog,
    budgets,
    erasure,
    exports,
    gateway,
    labels,
    log,
    logins,
    refusals,
    relay,
    shadows,
    signers,
    tables,
    tallies,
    witnesses,
)
