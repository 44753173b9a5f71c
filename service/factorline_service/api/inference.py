"""Compute the response body of a validated prediction request, on the event loop or in a thread pool."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import orjson

from factorline.errors import InputError
from factorline_service.api.label_batching import (
    MAX_INLINE_CHARACTERS,
    MAX_INLINE_DOCUMENTS,
    LabelBatcher,
    count_characters,
)
from factorline_service.api.schemas.labelling import EmbedRequest, LabelRequest
from factorline_service.api.schemas.scoring import (
    AudienceRequest,
    PairQuery,
    RecommendQuery,
    RecommendRequest,
    Row,
    ScoreRequest,
    SimilarRequest,
)
from factorline_service.limits import MAX_EXPLAINED_CELLS, MAX_EXPLAINED_ITEMS
from factorline_service.serving.executors import TieredExecutor
from factorline_service.serving.served_model import ServedModel

# Up to these sizes a request blocks the event loop for a few milliseconds at most, and a thread would add latency.
MAX_INLINE_CATALOG_SIZE = 50_000
MAX_INLINE_TOP = 200
MAX_INLINE_ROWS = 8
MAX_INLINE_LENGTH = 1_000
"""Characters and list members in a request's values."""
MAX_INLINE_QUERIES = 10
"""Explained items, or users scored for an audience. Each takes a query of its own."""

_EXPLAINED_CELLS_PER_COST = 16
_AUDIENCE_BASE_COST = 10
"""Even a short audience scores several hundred users."""
_MAX_BOOST_DOUBLINGS = 10
"""Each boost can double the number of groups of items that are ranked separately."""
_SLOW_OPTIONS = ("only", "filter", "boost", "max_per", "new_items", "attributes", "explain")

T = TypeVar("T")

_PAIR_RESULT_KEYS = {"class": "classes", "score": "scores", "probabilities": "probabilities"}
"""For each field of `GET score`, the list of `POST score` whose only element it is."""


class InferenceService:
    def __init__(self) -> None:
        self.source_counts: Counter[tuple[str, str]] = Counter()
        """Recommendations by model name and source, since the metrics were last flushed."""
        self._executor = TieredExecutor("inference")
        self._transformer_executor = TieredExecutor("transformers")
        self._batcher = LabelBatcher()

    def run_in_thread(self, function: Callable[[], T], size: int = 0) -> Awaitable[T]:
        """Run `function`, whose input has `size` bytes, in a thread. A full backlog raises `OverloadedError`."""
        return self._executor.run_task(function, size / MAX_INLINE_CHARACTERS, size)

    def label_documents(self, served: ServedModel, request: LabelRequest) -> Awaitable[bytes]:
        served.require_operation("label")
        return self._batcher.submit_request(served, request, self._select_executor(served))

    async def embed_documents(self, served: ServedModel, request: EmbedRequest) -> bytes:
        served.require_operation("embed")
        documents = request.documents
        cost = max(count_characters(documents) / MAX_INLINE_CHARACTERS, len(documents) / MAX_INLINE_DOCUMENTS)
        return await self._run_inference(served, lambda: served.model.embed(documents), cost, can_run_inline=cost <= 1)

    async def score_pair(self, served: ServedModel, query: PairQuery) -> bytes:
        served.require_operation("score")
        user_column, item_column = served.adapter.find_pair_columns(served.model, served.name)

        def compute_result() -> dict[str, Any]:
            result = served.model.score([{user_column: query.user, item_column: query.item}])
            fields = {name: result[key][0] for name, key in _PAIR_RESULT_KEYS.items() if key in result}
            return fields | {"ignored": result["ignored"]}

        return await self._run_inference(served, compute_result, cost=0, can_run_inline=True)

    async def score_rows(self, served: ServedModel, request: ScoreRequest) -> bytes:
        served.require_operation("score")
        rows = request.rows
        cost = max(len(rows) / MAX_INLINE_ROWS, sum(map(_measure_row_length, rows)) / MAX_INLINE_LENGTH)
        if not request.explain:
            return await self._run_inference(served, lambda: served.model.score(rows), cost, can_run_inline=cost <= 1)
        if not served.adapter.explains_scores:
            raise InputError("`explain` in `score` is for table models. For a recommender, use it in `recommend`.")
        cell_count = len(rows) * len(served.model.columns)
        if cell_count > MAX_EXPLAINED_CELLS:
            raise InputError(
                f"`explain` covers at most {MAX_EXPLAINED_CELLS // len(served.model.columns):,} rows of this model. "
                "Send fewer, or use `factorline predict --explain`."
            )
        cost += cell_count / _EXPLAINED_CELLS_PER_COST
        return await self._run_inference(
            served, lambda: served.model.score(rows, explain=True), cost, can_run_inline=False
        )

    async def recommend_items(self, served: ServedModel, request: RecommendQuery | RecommendRequest) -> bytes:
        served.require_operation("recommend")
        if request.explain and request.top > MAX_EXPLAINED_ITEMS:
            raise InputError(f"`explain` covers at most {MAX_EXPLAINED_ITEMS:,} items. Lower `top`.")
        options = vars(request)
        cost = max(request.top / MAX_INLINE_TOP, _measure_row_length(options) / MAX_INLINE_LENGTH)
        has_slow_options = any(map(options.get, _SLOW_OPTIONS))
        if has_slow_options:
            explained_count = request.top if request.explain else 0
            new_item_count = len(options.get("new_items") or ())
            cost = max(cost, explained_count / MAX_INLINE_QUERIES, new_item_count / MAX_INLINE_ROWS)
            cost *= 2 ** min(len(options.get("boost") or ()), _MAX_BOOST_DOUBLINGS)
        can_run_inline = cost <= 1 and served.model.size <= MAX_INLINE_CATALOG_SIZE and not has_slow_options
        return await self._run_inference(served, lambda: served.model.recommend(**options), cost, can_run_inline)

    async def find_audience(self, served: ServedModel, request: AudienceRequest) -> bytes:
        served.require_operation("audience")
        cost = _AUDIENCE_BASE_COST + request.top / MAX_INLINE_QUERIES
        return await self._run_inference(
            served, lambda: served.model.audience(request.item, top=request.top), cost, can_run_inline=False
        )

    async def find_similar(self, served: ServedModel, request: SimilarRequest) -> bytes:
        """It reads stored vectors only, so it never waits for a transformer's threads."""
        served.require_operation("similar")
        model = served.model
        options: dict[str, Any] = {"top": request.top, "exclude": request.exclude}
        if request.filter is not None:
            if not served.adapter.has_item_table:
                raise InputError(f"`filter` applies to items, and the model {served.name!r} has labels. Leave it out.")
            options["filter"] = request.filter

        def compute_body() -> bytes:
            result = model.similar(request.id, **options)
            return orjson.dumps({"model": served.name, "version": served.version, **result})

        cost = (request.top + len(request.exclude or ())) / MAX_INLINE_TOP
        if cost <= 1 and not request.filter and served.adapter.get_catalog_size(model) <= MAX_INLINE_CATALOG_SIZE:
            return compute_body()
        return await self._executor.run_task(compute_body, cost)

    async def _run_inference(
        self, served: ServedModel, compute_result: Callable[[], dict[str, Any]], cost: float, can_run_inline: bool
    ) -> bytes:
        def compute_body() -> tuple[bytes, str | None]:
            result = compute_result()
            return orjson.dumps({"model": served.name, "version": served.version, **result}), result.get("source")

        if can_run_inline and not served.model.requires_worker_thread:
            body, source = compute_body()
        else:
            body, source = await self._select_executor(served).run_task(compute_body, cost)
        if source:
            self.source_counts[served.name, source] += 1
        return body

    def _select_executor(self, served: ServedModel) -> TieredExecutor:
        """A transformer can take minutes over a large request, which the other models must not wait for."""
        return self._transformer_executor if served.model.requires_worker_thread else self._executor


def _measure_row_length(row: Row) -> int:
    return sum([len(value) if isinstance(value, str | list | dict) else 1 for value in row.values()])
