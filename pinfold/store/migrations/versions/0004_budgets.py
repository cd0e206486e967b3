"""Counters, for budgets and for capabilities' allowances."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "counters",
        sa.Column("meter", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, primary_key=True),
        sa.Column("total", sa.Text, nullable=False),
        sa.Column("charged_at", sa.BigInteger, nullable=False),
    )
    op.create_index("counters_by_time", "counters", ["meter", "charged_at"])
    op.create_table(
        "charges",
        sa.Column("meter", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, primary_key=True),
        sa.Column("at", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("total_before", sa.Text, nullable=False),
    )
