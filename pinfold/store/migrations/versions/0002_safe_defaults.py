"""A swarm's Temporal namespace, typed answers, how a run ends and resumes, and what keeps a call single."""

import json

import sqlalchemy as sa
from alembic import op

from pinfold.model.settings import Settings
from pinfold.model.times import MICROSECOND, parse_duration

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("swarm", sa.Column("temporal", sa.Text))
    op.add_column("prompts", sa.Column("schema_digest", sa.Text))

    op.add_column("runs", sa.Column("ending", sa.Text))
    op.add_column("runs", sa.Column("resume", sa.Text))
    op.add_column("runs", sa.Column("resumed_as", sa.Text))
    op.add_column("runs", sa.Column("held", sa.Boolean))
    op.add_column("deliveries", sa.Column("held", sa.Boolean))
    # A guest run's workflow is the user's own, and goes on as it is.
    op.execute("UPDATE runs SET resume = 'format_1' WHERE finished_at IS NULL AND substr(execution, 1, 6) <> 'guest:'")
    op.create_table(
        "refused_runs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("workflow_id", sa.Text, nullable=False),
        sa.Column("execution", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("request_id", sa.Text, nullable=False),
        sa.Column("origin_digest", sa.Text, nullable=False),
        sa.Column("refused_at", sa.BigInteger, nullable=False),
    )
    op.create_index("refused_runs_by_workflow", "refused_runs", ["workflow_id"])

    op.add_column("calls", sa.Column("deadline", sa.BigInteger))
    op.add_column("calls", sa.Column("seen_at", sa.BigInteger))
    op.add_column("calls", sa.Column("step", sa.Text))
    op.add_column("calls", sa.Column("inherited_key", sa.Text))
    op.add_column("calls", sa.Column("key_open_in", sa.Text))
    is_open = sa.text("key_open_in IS NOT NULL")
    op.create_index("calls_with_open_key", "calls", ["key_open_in"], sqlite_where=is_open, postgresql_where=is_open)
    _set_deadlines()
    op.drop_index("calls_by_state", "calls")
    op.create_index("calls_by_state", "calls", ["state", "tool", "deadline"])


def _set_deadlines() -> None:
    """Of the calls that are not done, from their tools' timeouts."""
    connection, usual = op.get_bind(), Settings.load().tool_timeout
    records = {row.name: row.record for row in connection.execute(sa.text("SELECT name, record FROM tools"))}
    update = sa.text("UPDATE calls SET deadline = started_at + :span WHERE tool = :tool AND state <> 'done'")
    for tool in connection.execute(sa.text("SELECT DISTINCT tool FROM calls WHERE state <> 'done'")).scalars().all():
        timeout = parse_duration(json.loads(records.get(tool, "{}")).get("timeout") or usual)
        connection.execute(update, {"tool": tool, "span": timeout // MICROSECOND})
