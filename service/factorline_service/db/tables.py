"""The database schema. A change here needs a migration and a new `REVISION`; a test checks that the three agree.

Table and column names are a stored format, in databases and in backups. Where the code uses another name for a column,
`key` maps it. This module is the only one that has the stored spelling.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Float,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Row,
    String,
    Table,
    Text,
    true,
)

REVISION = "0004"

MAX_ENTRY_ID_CHARACTERS = 500
MAX_IDEMPOTENCY_KEY_CHARACTERS = 200
MAX_KEY_NAME_CHARACTERS = 100

_POSITION_TYPE = BigInteger().with_variant(Integer(), "sqlite")
"""SQLite auto-increments only a column of type INTEGER, which has 64 bits too."""

metadata = MetaData()


def map_row(table: Table, row: Row[Any]) -> dict[str, Any]:
    """Return `row`, which has every column of `table`, by the columns' keys. `Row.mappings` has the stored names."""
    return dict(zip(table.c.keys(), row, strict=True))


def _create_model_column(primary_key: bool = False) -> Column[str]:
    """Return a `model` column whose rows are deleted with their model."""
    foreign_key = ForeignKey("models.name", ondelete="CASCADE")
    return Column("model", String(64), foreign_key, primary_key=primary_key, nullable=False)


# One row, which identifies this database as the owner of a storage. A backup omits it.
identity = Table("identity", metadata, Column("id", String(32), primary_key=True))

models = Table(
    "models",
    metadata,
    Column("name", String(64), primary_key=True),
    Column("active", Integer, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("model", String(64), ForeignKey("models.name"), primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("inputs", JSON, nullable=False),
    Column("created_at", Float, nullable=False),
    Column("activated_at", Float),
)

# The highest number among a name's removed versions. It outlives the model, as responses identify a version by number.
version_numbers = Table(
    "version_numbers",
    metadata,
    Column("name", String(64), primary_key=True),
    Column("last", Integer, key="last_number", nullable=False),
)

# Stored objects without a record that await removal: a version, a data file or, with neither, a model's directory.
discards = Table(
    "discards",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("name", String(64), nullable=False),
    Column("version", Integer),
    Column("file", JSON),
    sqlite_autoincrement=True,  # A slow cleanup must not mistake a new row for the one that it read.
)

# `model` is not a foreign key, because a model exists only once its first job has succeeded.
jobs = Table(
    "jobs",
    metadata,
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
    Column("kind", String(16), nullable=False, server_default="train"),
    Column("parent", String(32)),
    Column("held", Boolean, key="is_foreground", nullable=False, server_default=true()),
    Column("attempt", Integer, nullable=False, server_default="0"),
    Column("deaths", Integer, key="crash_count", nullable=False, server_default="0"),
    Column("curve", JSON, nullable=False, server_default="[]"),
    Column("reports", JSON),
    Index("jobs_by_state", "state", "model"),
)

change_counters = Table(
    "stamps",
    metadata,
    _create_model_column(primary_key=True),
    Column("feedback", BigInteger, key="feedback_position", nullable=False),
    Column("withdrawals", BigInteger, key="withdrawal_count", nullable=False),
    Column("edits", BigInteger, key="edit_count", nullable=False),
    Column("deletions", BigInteger, key="deletion_count", nullable=False),
    Column("compacted", BigInteger, key="compacted_deletion_count", nullable=False),
    Column("rewrites", BigInteger, key="rewrite_count", nullable=False),
)

feedback = Table(
    "feedback",
    metadata,
    Column("position", _POSITION_TYPE, primary_key=True),
    _create_model_column(),
    Column("task", String(16), nullable=False),
    Column("key", String(MAX_IDEMPOTENCY_KEY_CHARACTERS)),
    Column("example", Text, nullable=False),
    Column("mark", String(32), key="subject_hash"),
    Column("second_mark", String(32), key="second_subject_hash"),
    Column("created_at", Double, nullable=False),
    Index("feedback_by_model", "model", "position"),
    sqlite_autoincrement=True,  # Versions record positions, so none may be used twice.
)

# A receipt outlives its feedback, so that a late retry cannot store withdrawn examples again.
receipts = Table(
    "receipts",
    metadata,
    _create_model_column(primary_key=True),
    Column("key", String(MAX_IDEMPOTENCY_KEY_CHARACTERS), primary_key=True),
    Column("digest", String(64), nullable=False),
    Column("stored", Integer, key="stored_count", nullable=False),
)

tombstones = Table(
    "tombstones",
    metadata,
    _create_model_column(primary_key=True),
    Column("mark", String(32), key="subject_hash", primary_key=True),
)

catalog_edits = Table(
    "edits",
    metadata,
    _create_model_column(primary_key=True),
    Column("id", String(MAX_ENTRY_ID_CHARACTERS), primary_key=True),
    Column("fields", Text, nullable=False),
    # The model's `edit_count` when this row last changed.
    Column("edition", BigInteger, key="edit_number", server_default="1", nullable=False),
    Index("edits_by_edition", "model", "edit_number"),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", String(12), primary_key=True),
    Column("digest", String(64), nullable=False, unique=True),
    Column("name", String(MAX_KEY_NAME_CHARACTERS), nullable=False),
    Column("scope", String(16), nullable=False),
    Column("rate_limit", Integer),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Column("lifetime", Double),
)

schedules = Table(
    "schedules",
    metadata,
    Column("model", String(64), ForeignKey("models.name"), primary_key=True),
    Column("plan", JSON, key="config", nullable=False),
    Column("fired_at", Double, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("job", String(32)),
)
