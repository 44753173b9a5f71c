"""Number the catalogue's edits, so that a worker reads only those that it lacks."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("edits", sa.Column("edition", sa.BigInteger, server_default="1", nullable=False))
    op.create_index("edits_by_edition", "edits", ["model", "edition"])
