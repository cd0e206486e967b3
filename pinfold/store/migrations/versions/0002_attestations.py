"""Attestations."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "attestations",
        sa.Column("lookup", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("acting_for", sa.Text, primary_key=True),
        sa.Column("key_id", sa.Text, nullable=False),
        sa.Column("payload_digest", sa.Text, sa.ForeignKey("contents.digest", ondelete="CASCADE"), nullable=False),
        sa.Column("receipt_id", sa.Text, nullable=False),
    )
    op.create_index("attestations_by_content", "attestations", ["payload_digest"])
