"""Give the database an id, by which a storage names its owner."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table("identity", sa.Column("id", sa.String(32), primary_key=True))
