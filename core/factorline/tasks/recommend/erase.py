"""Erase users from a recommender's version: their ids, histories, events, attributes, vectors and validation rows,
and the similarities of their rare items.

Every user keeps their index, so old and new files can be mixed while they are replaced.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from factorline.arrays import BoolArray, IntArray
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.replacement import replace_files
from factorline.artifacts.stored_keys import stored_as
from factorline.retrieval.index import VectorIndex
from factorline.scoring.csr import CsrMatrix
from factorline.scoring.event_sequences import EventSequences
from factorline.scoring.privacy import RareItemIndex
from factorline.tasks.recommend.entities import EMPTY_PROFILE_BIAS, EntityIds
from factorline.tasks.recommend.scorer import SIMILARITY_COMPONENT
from factorline.tasks.recommend.signal_index import SEQUENCES_COMPONENT, SIGNAL_FILES, SignalIndex

_USER_DATA_FILES = (
    "histories.safetensors",
    "user-features.safetensors",
    "users.faiss",
    "held-out.safetensors",
    "ids.json",
)


@dataclass(frozen=True)
class HeldOutRankings:
    """The rankings that a version gave its validation users before it learned their held-out pairs."""

    users: IntArray
    ranked: IntArray
    items: IntArray
    indptr: IntArray = stored_as("bounds")

    def get_items(self, row: int) -> IntArray:
        """Return the held-out items of `users[row]`."""
        return self.items[self.indptr[row] : self.indptr[row + 1]]


def erase_users(version: VersionDirectory, is_deleted: Callable[[str], bool]) -> bool:
    """Erase the users whose id satisfies `is_deleted`. Return False if `version` had none of them."""
    ids = version.read_component("ids", EntityIds)
    user_ids = [user_id if user_id and not is_deleted(user_id) else "" for user_id in ids.users]

    def write_files(draft: VersionDirectory) -> None:
        _write_without_users(version, draft, np.array([not user_id for user_id in user_ids]))
        draft.write_component("ids", EntityIds(user_ids, ids.items))

    signal_files = SIGNAL_FILES if version.has_component(SEQUENCES_COMPONENT) else ()
    # The similarities come first: only the old histories tell an interrupted call which of them to clear.
    similarity_files = (f"{SIMILARITY_COMPONENT}.safetensors",) if version.has_component(SIMILARITY_COMPONENT) else ()
    file_names = (*similarity_files, *signal_files, *_USER_DATA_FILES)
    return replace_files(version, file_names, user_ids != ids.users, write_files)


def _write_without_users(version: VersionDirectory, draft: VersionDirectory, deleted_mask: BoolArray) -> None:
    histories = version.read_component("histories", CsrMatrix)
    remaining_histories = _clear_rows(histories, deleted_mask)
    draft.write_component("histories", remaining_histories)
    user_features = version.read_component("user-features", CsrMatrix)
    draft.write_component("user-features", _clear_rows(user_features, deleted_mask))

    if version.has_component(SIMILARITY_COMPONENT):
        is_cleared = np.zeros(histories.width, dtype=bool)
        is_cleared[histories.indices[deleted_mask.repeat(np.diff(histories.indptr))]] = True
        is_cleared &= RareItemIndex.from_histories(remaining_histories).is_rare
        similarity = _clear_rows(version.read_component(SIMILARITY_COMPONENT, CsrMatrix), is_cleared)
        draft.write_component(SIMILARITY_COMPONENT, _select_entries(similarity, ~is_cleared[similarity.indices]))

    if version.has_component(SEQUENCES_COMPONENT):
        sequences = version.read_component(SEQUENCES_COMPONENT, EventSequences)
        SignalIndex.from_sequences(sequences.select_events(~deleted_mask[sequences.get_event_users()])).save(draft)

    user_index = VectorIndex.load(version, "users", "cpu")
    vectors = user_index.vectors.copy()
    vectors[deleted_mask, :-1] = 0
    vectors[deleted_mask, -1] = EMPTY_PROFILE_BIAS
    VectorIndex.from_vectors(vectors[:, :-1], vectors[:, -1]).save(draft, "users")

    held_out = version.read_component("held-out", HeldOutRankings)
    row_mask = ~deleted_mask[held_out.users]
    row_lengths = np.diff(held_out.indptr)
    remaining = HeldOutRankings(
        users=held_out.users[row_mask],
        ranked=held_out.ranked[row_mask],
        items=held_out.items[row_mask.repeat(row_lengths)],
        indptr=_compute_indptr(row_lengths[row_mask]),
    )
    draft.write_component("held-out", remaining)


def _clear_rows(matrix: CsrMatrix, row_mask: BoolArray) -> CsrMatrix:
    return _select_entries(matrix, ~row_mask.repeat(np.diff(matrix.indptr)))


def _select_entries(matrix: CsrMatrix, entry_mask: BoolArray) -> CsrMatrix:
    indptr = entry_mask.nonzero()[0].searchsorted(matrix.indptr)
    return CsrMatrix(indptr, matrix.indices[entry_mask], matrix.data[entry_mask], matrix.width)


def _compute_indptr(row_lengths: IntArray) -> IntArray:
    return np.concatenate(([0], row_lengths.cumsum()))
