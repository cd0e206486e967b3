"""Labels."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("swarm", sa.Column("labelled", sa.Boolean))
    op.create_table(
        "labels",
        sa.Column("holder", sa.Text, primary_key=True),
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("stamp", sa.Text, nullable=False),
    )
    op.create_table(
        "label_readings",
        sa.Column("call", sa.Text, primary_key=True),
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text),
    )
    op.create_table(
        "label_removals",
        sa.Column("call", sa.Text, primary_key=True),
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("stamp", sa.Text),
    )
    op.create_table(
        "label_askers",
        sa.Column("envelope_id", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, nullable=False),
    )
