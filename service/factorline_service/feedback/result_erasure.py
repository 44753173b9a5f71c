"""Remove the results of prediction jobs that name a deleted user or document."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from factorline.io.table import open_table
from factorline.io.table_writers import TABLE_WRITERS
from factorline.subjects import hash_subject
from factorline_service.db.jobs import Job
from factorline_service.db.tables import jobs
from factorline_service.db.tombstones import read_deleted_hashes
from factorline_service.home import Home
from factorline_service.storage.prediction_jobs import PredictionRequest, get_result_key

RESULT_REMOVED_DETAIL = (
    "The result was removed, as it named or may have described a user or a document that has since been deleted."
)
_IDS_PER_BATCH = 10_000


def list_unpurged_jobs(home: Home, model: str, deletion_count: int) -> list[Job]:
    """Return the prediction jobs from before the latest deletion that are unfinished or have an unchecked result."""
    unpurged_jobs = []
    for job in home.jobs.list_prediction_jobs(model):
        applied_count = (job.request or {}).get("deletions")
        if applied_count is not None and applied_count < deletion_count:
            unpurged_jobs.append(job)
    return unpurged_jobs


def purge_results(home: Home, model: str, deletion_count: int) -> None:
    """Remove each result that has a deleted id. It is removed whole, since its rows are identified by position."""
    finished_jobs = [job for job in list_unpurged_jobs(home, model, deletion_count) if job.finished_at]
    if not finished_jobs:
        return
    deleted_hashes = read_deleted_hashes(home.database, model)
    for job in finished_jobs:
        request = PredictionRequest.model_validate(job.request)
        result_key = get_result_key(job.id, request)
        has_result = home.storage.files.has_key(result_key)
        changes: dict[str, Any] = {}
        # Any of the input's columns may hold a deleted subject's data, so a result that kept them is always removed.
        if has_result and (
            request.options.keep_columns or _has_deleted_id(home.storage.files.get_file(result_key), deleted_hashes)
        ):
            home.storage.files.remove_key(result_key)
            has_result = False
            changes["detail"] = RESULT_REMOVED_DETAIL
        changes["request"] = request.model_dump(mode="json") | {"deletions": deletion_count if has_result else None}
        with home.database.begin_write() as connection:
            connection.execute(jobs.update().filter_by(id=job.id).values(**changes))


def _has_deleted_id(result_path: Path, deleted_hashes: frozenset[str]) -> bool:
    return any(
        hash_subject("user", row_id) in deleted_hashes or hash_subject("document", row_id) in deleted_hashes
        for row_id in _read_result_ids(result_path)
    )


def _read_result_ids(result_path: Path) -> Iterator[str]:
    """Yield the ids in a result, also without the leading apostrophe with which CSV output escapes a formula."""
    if result_path.suffix.removeprefix(".") in TABLE_WRITERS:
        with open_table(result_path, expected=["row", "id", "score"]) as table:
            if "id" in table.columns:
                for (ids,) in table.read_batches(["id"], _IDS_PER_BATCH):
                    yield from set(filter(None, ids))
        return
    with result_path.open(encoding="utf-8-sig", newline="") as file:
        previous_id = None
        for row in csv.DictReader(file) if result_path.suffix == ".csv" else map(orjson.loads, file):
            if "id" not in row:  # A result of scores has no ids.
                return
            row_id = row["id"]
            if row_id and row_id != previous_id:
                yield from {row_id, row_id.removeprefix("'")}
                previous_id = row_id
