"""The first schema: models, versions and jobs."""

from alembic import op
from sqlalchemy import JSON, Column, Float, ForeignKey, Integer, String, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "models",
        Column("name", String(64), primary_key=True),
        Column("active", Integer, nullable=False),
    )
    op.create_table(
        "versions",
        Column("model", String(64), ForeignKey("models.name"), primary_key=True),
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("inputs", JSON, nullable=False),
        Column("created_at", Float, nullable=False),
        Column("activated_at", Float),
    )
    op.create_table(
        "jobs",
        Column("position", Integer, primary_key=True),
        Column("id", String(32), nullable=False, unique=True),
        Column("model", String(64), nullable=False),
        Column("state", String(16), nullable=False),
        Column("request", JSON),
        Column("progress", Float, nullable=False),
        Column("detail", Text),
        Column("notices", JSON, nullable=False),
        Column("version", Integer),
        Column("created_at", Float, nullable=False),
        Column("finished_at", Float),
    )
    op.create_index("jobs_by_state", "jobs", ["state", "model"])
