"""Feedback, catalogue edits, deletions, keys and schedules, and jobs that are retried or split."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "api_keys",
        sa.Column("id", sa.String(12), nullable=False),
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("name", sa.String(100), nullable=False),
        sa.Column("scope", sa.String(16), nullable=False),
        sa.Column("rate_limit", sa.Integer),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double),
        sa.Column("lifetime", sa.Double),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("digest"),
    )
    op.create_table(
        "discards",
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("name", sa.String(64), nullable=False),
        sa.Column("version", sa.Integer),
        sa.Column("file", sa.JSON),
        sa.PrimaryKeyConstraint("position"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "version_numbers",
        sa.Column("name", sa.String(64), nullable=False),
        sa.Column("last", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "edits",
        sa.Column("model", sa.String(64), nullable=False),
        sa.Column("id", sa.String(500), nullable=False),
        sa.Column("fields", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["model"], ["models.name"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("model", "id"),
    )
    op.create_table(
        "feedback",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("model", sa.String(64), nullable=False),
        sa.Column("task", sa.String(16), nullable=False),
        sa.Column("key", sa.String(200)),
        sa.Column("example", sa.Text, nullable=False),
        sa.Column("mark", sa.String(32)),
        sa.Column("second_mark", sa.String(32)),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.ForeignKeyConstraint(["model"], ["models.name"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("position"),
        sqlite_autoincrement=True,
    )
    op.create_index("feedback_by_model", "feedback", ["model", "position"])
    op.create_table(
        "receipts",
        sa.Column("model", sa.String(64), nullable=False),
        sa.Column("key", sa.String(200), nullable=False),
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("stored", sa.Integer, nullable=False),
        sa.ForeignKeyConstraint(["model"], ["models.name"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("model", "key"),
    )
    op.create_table(
        "schedules",
        sa.Column("model", sa.String(64), nullable=False),
        sa.Column("plan", sa.JSON, nullable=False),
        sa.Column("fired_at", sa.Double, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("job", sa.String(32)),
        sa.ForeignKeyConstraint(["model"], ["models.name"]),
        sa.PrimaryKeyConstraint("model"),
    )
    op.create_table(
        "stamps",
        sa.Column("model", sa.String(64), nullable=False),
        sa.Column("feedback", sa.BigInteger, nullable=False),
        sa.Column("withdrawals", sa.BigInteger, nullable=False),
        sa.Column("edits", sa.BigInteger, nullable=False),
        sa.Column("deletions", sa.BigInteger, nullable=False),
        sa.Column("compacted", sa.BigInteger, nullable=False),
        sa.Column("rewrites", sa.BigInteger, nullable=False),
        sa.ForeignKeyConstraint(["model"], ["models.name"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("model"),
    )
    op.create_table(
        "tombstones",
        sa.Column("model", sa.String(64), nullable=False),
        sa.Column("mark", sa.String(32), nullable=False),
        sa.ForeignKeyConstraint(["model"], ["models.name"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("model", "mark"),
    )
    op.add_column("jobs", sa.Column("kind", sa.String(16), server_default="train", nullable=False))
    op.add_column("jobs", sa.Column("parent", sa.String(32)))
    op.add_column("jobs", sa.Column("held", sa.Boolean, server_default=sa.true(), nullable=False))
    op.add_column("jobs", sa.Column("attempt", sa.Integer, server_default="0", nullable=False))
    op.add_column("jobs", sa.Column("deaths", sa.Integer, server_default="0", nullable=False))
    op.add_column("jobs", sa.Column("curve", sa.JSON, server_default="[]", nullable=False))
    op.add_column("jobs", sa.Column("reports", sa.JSON))
