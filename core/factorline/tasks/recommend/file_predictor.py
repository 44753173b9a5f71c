"""Recommend items for every user of a table, or score every pair of one that has an item column."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from factorline.io.frames import find_frame_adapter
from factorline.io.options import inherit_reader_options
from factorline.io.queries import QueryReader, Row, list_query_column_names, open_queries
from factorline.io.result_layout import ResultLayout
from factorline.io.table import Source, Table, open_table
from factorline.retrieval.index import has_gpu
from factorline.tasks.file_predictor import BatchResults, FilePredictor, PredictionPlan

if TYPE_CHECKING:
    from factorline.tasks.recommend.recommender import Recommender  # noqa: F401  # Used in a type argument.

_USER_BATCH_SIZE = 256
_PAIR_BATCH_SIZE = 8192


class RecommendFilePredictor(FilePredictor["Recommender"]):
    def open_input(self, source: Source) -> AbstractContextManager[Table]:
        reader_options = self.options.reader_options
        return open_table(source, reader_options, list_query_column_names(reader_options))

    def create_plan(self, table: Table) -> PredictionPlan:
        queries = QueryReader(table, self.options.reader_options)
        self.report_table_notes(table)
        can_fork = not self.model.requires_worker_thread and not has_gpu()
        if queries.are_pairs:
            self.options.reject_unsupported("scoring pairs, which this file holds because it has an item column")
            batches = queries.read_batches(_PAIR_BATCH_SIZE)
            return PredictionPlan(ResultLayout("score"), batches, self._score_pairs, can_fork)
        self.options.reject_unsupported("recommending", "explain", "include_seen", "only", "filter", "boost", "max_per")
        batches = queries.read_batches(_USER_BATCH_SIZE)
        return PredictionPlan(ResultLayout("items"), batches, self._recommend_items, can_fork)

    def _score_pairs(self, rows: list[Row]) -> BatchResults:
        response = self.model.score([row for row in rows if "item_id" in row])
        scores = iter(response["scores"])
        return [{"score": next(scores) if "item_id" in row else None} for row in rows], response["ignored"]

    def _recommend_items(self, rows: list[Row]) -> BatchResults:
        options = self.options
        requests = [(row.pop("user_id", None), row.pop("history", None), row) for row in rows]
        responses = self.model.recommend_each(
            requests,
            top=options.top,
            only=options.only,
            filter=options.filter,
            include_seen=options.include_seen,
            explain=options.explain,
            boost=options.boost,
            max_per=options.max_per,
        )
        results = [
            {"id": user_id, "source": response["source"], "items": response["items"]}
            for (user_id, _, _), response in zip(requests, responses, strict=True)
        ]
        return results, [message for response in responses for message in response["ignored"]]


def iterate_pair_rows(rows: Any, settings: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Iterate over `rows`. A data frame is read like a file of pairs for a model that was trained with `settings`."""
    if not find_frame_adapter(rows):
        yield from rows
        return
    with open_queries(rows, inherit_reader_options(settings, {})) as queries:
        for batch in queries.read_batches(_PAIR_BATCH_SIZE):
            yield from batch
