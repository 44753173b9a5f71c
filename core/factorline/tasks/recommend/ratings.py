"""The predicted rating of a pair, for a recommender that was trained with a target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray, IntArray
from factorline.artifacts.directory import VersionDirectory
from factorline.quadratic import Quadratic
from factorline.scoring.csr import CsrMatrix
from factorline.tasks.recommend.cold_items import ItemContent, stack_features
from factorline.tasks.recommend.report import RatingReport

SCORE_DECIMALS = 5
"""Of a score or a rating in a response."""


def build_pair_features(
    users: IntArray, items: IntArray, item_features: csr_array, user_count: int, item_count: int
) -> csr_array:
    """Return a row for each pair, with a column for each user, each item and each attribute. An unknown id is -1."""
    id_columns = np.column_stack((users, items + user_count))
    is_known = np.column_stack((users, items)) >= 0
    id_count = user_count + item_count
    rows = np.concatenate((is_known.nonzero()[0], np.arange(len(users)).repeat(np.diff(item_features.indptr))))
    columns = np.concatenate((id_columns[is_known], item_features.indices + id_count))
    values = np.concatenate((np.ones(np.count_nonzero(is_known), dtype=np.float32), item_features.data))
    order = rows.argsort(kind="stable")
    indptr = rows[order].searchsorted(np.arange(len(users) + 1))
    return csr_array((values[order], columns[order], indptr), (len(users), id_count + item_features.shape[1]))


@dataclass(frozen=True)
class RatingModel:
    model: Quadratic
    content: CsrMatrix
    """Items by attributes."""
    user_count: int
    min_rating: float
    max_rating: float

    @classmethod
    def load(cls, version: VersionDirectory, report: RatingReport, content: CsrMatrix, user_count: int) -> Self:
        return cls(version.read_component("ratings", Quadratic), content, user_count, *report["range"])

    def predict_ratings(
        self, users: Sequence[int] | IntArray, items: Sequence[int] | IntArray, contents: Sequence[ItemContent | None]
    ) -> FloatArray:
        """Return the rating of each pair. An unknown user or item is -1.

        Where `contents` is not None, the item is rated by that content alone, without its id.
        """
        item_indices = np.array(items, dtype=np.int64)
        item_indices[[index for index, content in enumerate(contents) if content]] = -1
        item_contents = [
            ItemContent(*self.content.get_row(item)) if item >= 0 else content or ItemContent()
            for item, content in zip(item_indices.tolist(), contents, strict=True)
        ]
        item_features = stack_features(item_contents, self.content.width)
        item_count = len(self.content.indptr) - 1
        user_indices = np.array(users, dtype=np.int64)
        features = build_pair_features(user_indices, item_indices, item_features, self.user_count, item_count)
        return np.clip(self.model.predict(features), self.min_rating, self.max_rating)

    def add_ratings(
        self, results: list[dict[str, Any]], users: list[int], items: list[int], contents: Sequence[ItemContent | None]
    ) -> None:
        """Make the rating the `score` of each of `results`. The score that ranked it becomes its `affinity`."""
        for result, rating in zip(results, self.predict_ratings(users, items, contents).tolist(), strict=True):
            result["affinity"] = result["score"]
            result["score"] = round(rating, SCORE_DECIMALS)
