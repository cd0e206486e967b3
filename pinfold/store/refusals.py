"""Runs that the gate denied at their start. They have no row among the runs, and Temporal forgets them in time."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Index, Table

from pinfold.store.columns import Instant
from pinfold.store.declaring import key, metadata, required
from pinfold.store.statements import Rows


@dataclass(frozen=True)
class RefusedRunRow:
    """It holds no content. The denial is the agent's answer under `request_id`, which an erasure reaches."""

    id: str
    workflow_id: str
    execution: str
    agent: str
    request_id: str
    origin_digest: str
    refused_at: datetime


refused_runs = Rows(
    Table(
        "refused_runs",
        metadata,
        key("id"),
        required("workflow_id"),
        required("execution"),
        required("agent"),
        required("request_id"),
        required("origin_digest"),
        required("refused_at", Instant),
        Index("refused_runs_by_workflow", "workflow_id"),
    ),
    RefusedRunRow,
    insert_once=True,
)
