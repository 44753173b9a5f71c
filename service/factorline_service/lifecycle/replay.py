"""Repeat, in restored records, the erasures and API key changes that came after the backup.

Withdrawals of feedback and deletions of models are not repeated, because a backup is the way to undo them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from sqlalchemy import Connection

from factorline_service.db.feedback import add_tombstones
from factorline_service.db.models import find_active_number
from factorline_service.db.tables import api_keys
from factorline_service.storage.removal_log import Removal


@dataclass
class ReplaySummary:
    erasure_count: int = 0
    """The number of `forget` requests that were repeated."""
    key_change_count: int = 0
    """The number of revocations and rotations that were repeated."""
    skipped_withdrawal_count: int = 0
    erased_models: set[str] = field(default_factory=set)


def select_related_removals(removals: Iterable[Removal], home_id: str | None) -> Iterator[Removal]:
    """Yield, oldest first, the `removals` that concern the models and keys in a backup of the home `home_id`.

    These come from that home and from homes that were restored from it. After a home has deleted a model, its entries
    with that name concern another model. If an earlier release left out a home id, the entry counts as related:
    repeating an erasure is safer than undoing one.
    """
    # For each related home, the time at which it deleted each model.
    deletion_times: dict[str | None, dict[str, float]] = {home_id: {}}
    for removal in sorted(removals, key=lambda entry: entry.created_at):
        writer_id = removal.home_id if removal.home_id and home_id else home_id
        if removal.kind == "restore":
            if home_id is None or removal.target == home_id or removal.target in deletion_times:
                source_times = deletion_times.get(removal.target, {})
                backup_time = removal.details["backup_created_at"]
                deletion_times[writer_id] = {name: time for name, time in source_times.items() if time < backup_time}
            else:
                deletion_times.pop(writer_id, None)
        elif writer_id not in deletion_times:
            continue
        elif removal.kind == "model_deletion":
            deletion_times[writer_id].setdefault(removal.target, removal.created_at)
        elif removal.target not in deletion_times[writer_id]:
            yield removal


def replay_removals(connection: Connection, removals: Iterable[Removal]) -> ReplaySummary:
    """Apply the erasures and key changes in `removals`, ignoring models and keys that the backup lacks."""
    summary = ReplaySummary()
    for removal in removals:
        is_target_key = api_keys.c.id == removal.target
        if removal.kind == "key_revocation":
            summary.key_change_count += connection.execute(api_keys.delete().where(is_target_key)).rowcount
        elif removal.kind == "key_expiry":
            update = api_keys.update().where(is_target_key).values(expires_at=removal.details["expires_at"])
            summary.key_change_count += connection.execute(update).rowcount
        elif find_active_number(connection, removal.target) is None:
            continue
        elif removal.kind == "tombstones":
            add_tombstones(connection, removal.target, removal.details["hashes"])
            summary.erasure_count += 1
            summary.erased_models.add(removal.target)
        elif removal.kind == "withdrawal":
            summary.skipped_withdrawal_count += 1
    return summary
