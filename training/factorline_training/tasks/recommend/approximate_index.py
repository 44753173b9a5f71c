"""Give a large catalogue an approximate index, and measure its recall."""

import time
from typing import Any

import faiss
import numpy as np

from factorline.arrays import EMPTY_INDICES, EMPTY_WEIGHTS, FloatArray, IntArray
from factorline.retrieval.index import VectorIndex
from factorline.tasks.recommend.report import IndexReport

MAX_EXACT_INDEX_SIZE = 100_000
_TARGET_RECALL = 0.99
_TIMED_QUERY_COUNT = 30


def add_approximate_index(index: VectorIndex, queries: FloatArray) -> IndexReport:
    """Set `index.approximate`, and raise its number of probed lists until `queries` find their exact top ten.

    The even rows of `queries` tune that number, and the odd rows measure the reported recall.
    """
    if index.size <= MAX_EXACT_INDEX_SIZE or len(queries) < 2:
        return {"kind": "exact", "recall": 1.0}
    exact_ms = _measure_search_ms(index, queries)
    exact_hits = _search_top_ten(index, queries)

    list_count = int(2 * np.sqrt(index.size))
    approximate: Any = faiss.index_factory(index.vectors.shape[1], f"IVF{list_count},SQ8", faiss.METRIC_INNER_PRODUCT)
    approximate.by_residual = False
    approximate.cp.niter = 6
    approximate.train(index.vectors[np.random.default_rng(0).choice(index.size, 50 * list_count, replace=False)])
    approximate.add(index.vectors)
    approximate.nprobe = 4
    index.approximate = approximate
    while _measure_recall(index, queries[::2], exact_hits[::2]) < _TARGET_RECALL:
        approximate.nprobe = int(approximate.nprobe * 1.3) + 1
        if approximate.nprobe > list_count // 3:  # The vectors do not cluster well enough to gain speed.
            index.approximate = None
            return {"kind": "exact", "recall": 1.0}
    return {
        "kind": "approximate",
        "recall": _measure_recall(index, queries[1::2], exact_hits[1::2]),
        "lists": list_count,
        "searched": approximate.nprobe,
        "search_ms": _measure_search_ms(index, queries),
        "exact_ms": exact_ms,
    }


def _search_top_ten(index: VectorIndex, queries: FloatArray) -> IntArray:
    return index.search_top(queries, EMPTY_INDICES, EMPTY_WEIGHTS, 10)[0]


def _measure_search_ms(index: VectorIndex, queries: FloatArray) -> float:
    timed_queries = queries[:_TIMED_QUERY_COUNT]
    start_time = time.perf_counter()
    for query in timed_queries:
        _search_top_ten(index, query[None])
    return (time.perf_counter() - start_time) * 1000 / len(timed_queries)


def _measure_recall(index: VectorIndex, queries: FloatArray, exact_hits: IntArray) -> float:
    return float((_search_top_ten(index, queries)[:, :, None] == exact_hits[:, None, :]).any(axis=1).mean())
