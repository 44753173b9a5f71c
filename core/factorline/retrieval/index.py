"""The vector index of a catalogue. A search rescores FAISS's hits and the sparse term's hits exactly."""

import os
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from threading import Lock
from typing import Any, Self

import faiss
import numpy as np

from factorline.arrays import (
    CANDIDATE_BITS,
    CANDIDATE_MASK,
    FloatArray,
    IntArray,
    argsort_by_row_and_score,
    get_sparse_values,
    normalize_vectors,
    search_sorted,
)
from factorline.artifacts.directory import VersionDirectory
from factorline.cpus import get_cpu_count
from factorline.errors import InputError

_OVERFETCH_FACTOR = 2
_OVERFETCH_COUNT = 40
"""An approximate search for `top` hits returns `_OVERFETCH_FACTOR * top + _OVERFETCH_COUNT`."""
_SCORE_TOLERANCE = 1e-3
"""A bound on the rounding error of a score from a matrix product."""
_THREAD_COUNT = min(faiss.omp_get_max_threads(), get_cpu_count())
_IMPORTING_PID = os.getpid()
"""OpenMP's threads do not survive a fork, so any other process searches on one thread."""
_MIN_THREADED_PRODUCT_COUNT = 200_000
"""Queries times candidates. Below this, waking threads costs more than they save."""
_MAX_BLOCK_SCORE_COUNT = 2**23
_VECTOR_BLOCK_SIZE = 1024
faiss.cvar.distance_compute_blas_threshold = 2500
"""Queries times dimensions from which a search is a matrix product. That is faster long before FAISS's 128,000."""
_MAX_GPU_HIT_COUNT = 2048
_EXACT_KIND = "exact_index"
_APPROXIMATE_KIND = "approximate_index"
_gpu_lock = Lock()
"""FAISS's GPU resources serve one thread at a time."""


class VectorIndex:
    """Candidate vectors with their bias as one more dimension.

    A candidate's score is its dot product with the query, plus its bias, plus a sparse term. That term is never
    negative, so the best candidates are always among the index's best and those that have a term.
    """

    def __init__(self, exact: Any, approximate: Any = None) -> None:
        """`approximate` is a faster FAISS index of the vectors in `exact`. Its hits are rescored from `exact`."""
        self.exact = exact
        self.approximate = approximate
        self._gpu_index: Any = None
        self.size: int = exact.ntotal
        self.vectors: FloatArray = faiss.rev_swig_ptr(exact.get_xb(), self.size * exact.d).reshape(self.size, exact.d)

    @classmethod
    def from_vectors(cls, vectors: FloatArray, biases: FloatArray) -> Self:
        exact = faiss.IndexFlatIP(vectors.shape[1] + 1)
        exact.add(np.column_stack((vectors, biases)))
        return cls(exact)

    @classmethod
    def load(cls, version: VersionDirectory, name: str, device: str | None = None) -> Self:
        """Memory-map the index `name`. Unless the device is `cpu`, a copy goes to the GPU if FAISS has one.

        `device` overrides that of `version`.
        """
        paths = [version.path / f"{name}.faiss"]
        if version.get_component_kind(f"{name}-index") == _APPROXIMATE_KIND:
            paths.append(version.path / f"{name}-approximate.faiss")
        index = cls(*(faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC) for path in paths))
        if (device or version.device) != "cpu" and has_gpu():
            with _gpu_lock:
                index._gpu_index = faiss.index_cpu_to_gpu(_get_gpu_resources(), 0, index.exact)
        return index

    def save(self, version: VersionDirectory, name: str) -> None:
        """Write the index into `version` as the component `{name}-index`."""
        try:
            faiss.write_index(self.exact, str(version.path / f"{name}.faiss"))
            if self.approximate:
                faiss.write_index(self.approximate, str(version.path / f"{name}-approximate.faiss"))
        except RuntimeError as error:  # FAISS reports a full disk with this exception type.
            raise OSError(str(error)) from error
        version.add_component(f"{name}-index", _APPROXIMATE_KIND if self.approximate else _EXACT_KIND)

    def search_top(
        self, queries: FloatArray, term_keys: IntArray, terms: FloatArray, top: int
    ) -> tuple[IntArray, FloatArray]:
        """Return the indices and scores of each query's `top` best candidates.

        `term_keys` holds the sorted keys of the (query, candidate) pairs that have the sparse `terms`.
        """
        top = min(top, self.size)
        queries = self._append_bias_weight(queries, 1)
        query_rows = np.arange(len(queries))[:, None]
        pair_keys = ((query_rows << CANDIDATE_BITS) | self._search_indices(queries, top)).ravel()
        if len(term_keys):
            pair_keys = np.concatenate((term_keys, pair_keys[~search_sorted(term_keys, pair_keys)[1]]))
        rows = pair_keys >> CANDIDATE_BITS
        candidates = pair_keys & CANDIDATE_MASK
        scores = self._compute_pair_products(queries, rows, candidates)
        scores[: len(term_keys)] += terms
        order = argsort_by_row_and_score(rows, scores)
        best = order[rows[order].searchsorted(query_rows) + np.arange(top)]
        return candidates[best], scores[best]

    def generate_shortlists(
        self, queries: FloatArray, adjustments: Iterable[tuple[IntArray, FloatArray, IntArray]], top: int
    ) -> Iterator[IntArray]:
        """Yield, for each query, sorted candidates that include its `top` best.

        `adjustments` has, for each query: candidates, the sparse terms that add to their scores, and the excluded
        candidates.
        """
        queries = self._append_bias_weight(queries, 1)
        if self.approximate or self._gpu_index:
            for query, (candidates, _, excluded) in zip(queries, adjustments, strict=True):
                hits = self._search_indices(query[None], min(top + len(excluded), self.size))
                yield np.setdiff1d(np.append(hits, candidates), excluded)
            return
        block_size = max(_MAX_BLOCK_SCORE_COUNT // self.size, 1)
        blocks = (queries[start : start + block_size] for start in range(0, len(queries), block_size))
        score_rows = (row for block in blocks for row in self._compute_products(block))
        for scores, (candidates, terms, excluded) in zip(score_rows, adjustments, strict=True):
            np.add.at(scores, candidates, terms.astype(np.float32))
            scores[excluded] = -np.inf
            min_score = np.partition(scores, -top)[-top] if top < self.size else -np.inf
            yield (scores > min_score - _SCORE_TOLERANCE).nonzero()[0]

    def score_pairs(
        self, queries: FloatArray, term_keys: IntArray, terms: FloatArray, rows: IntArray, candidates: IntArray
    ) -> FloatArray:
        """Return the score of `candidates[i]` for query `rows[i]`, bit for bit as `search_top` computes it."""
        rows = rows.astype(np.int64)
        scores = self._compute_pair_products(self._append_bias_weight(queries, 1), rows, candidates.astype(np.int64))
        if len(term_keys):
            scores += get_sparse_values(term_keys, terms, (rows << CANDIDATE_BITS) | candidates)
        return scores

    def compute_cosines(self, vector: FloatArray) -> FloatArray:
        """Return the cosine of every candidate with `vector`, which has no bias dimension."""
        return self.compute_dot_products(normalize_vectors(vector)) / self._vector_norms

    def compute_dot_products(self, vector: FloatArray) -> FloatArray:
        """Return the dot product of every candidate with `vector`, without the biases."""
        return self._compute_products(self._append_bias_weight(vector[None], 0))[0]

    @cached_property
    def _vector_norms(self) -> FloatArray:
        return np.sqrt(np.vecdot(self.vectors[:, :-1], self.vectors[:, :-1]) + 1e-12)

    def _append_bias_weight(self, queries: FloatArray, bias_weight: float) -> FloatArray:
        """Return `queries` with `bias_weight` as the last column, and set FAISS's thread count for their search."""
        is_threaded = len(queries) * self.size >= _MIN_THREADED_PRODUCT_COUNT and os.getpid() == _IMPORTING_PID
        faiss.omp_set_num_threads(_THREAD_COUNT if is_threaded else 1)
        extended = np.empty((len(queries), queries.shape[1] + 1), dtype=np.float32)
        extended[:, :-1] = queries
        extended[:, -1] = bias_weight
        return extended

    def _compute_products(self, queries: FloatArray) -> FloatArray:
        """Return the matrix of queries by candidates, in one pass over the vectors.

        In a mapped file the vectors are not aligned, so BLAS gets them as copies that fit the cache. A copy is not
        worth its cost for a single query, which FAISS multiplies in place and on one thread.
        """
        products = np.empty((len(queries), self.size), dtype=np.float32)
        if len(queries) == 1:
            pointers = map(faiss.swig_ptr, (products, queries, self.vectors))
            faiss.fvec_inner_products_ny(*pointers, queries.shape[1], self.size)  # type: ignore[attr-defined]
            return products
        for start in range(0, self.size, _VECTOR_BLOCK_SIZE):
            block = slice(start, start + _VECTOR_BLOCK_SIZE)
            np.matmul(queries, self.vectors[block].copy().T, out=products[:, block])
        return products

    def _search_indices(self, queries: FloatArray, top: int) -> IntArray:
        if self._gpu_index and top <= _MAX_GPU_HIT_COUNT:
            with _gpu_lock:
                return self._gpu_index.search(queries, top)[1]
        if self.approximate and _OVERFETCH_FACTOR * top < self.size // 100:
            hits = self.approximate.search(queries, _OVERFETCH_FACTOR * top + _OVERFETCH_COUNT)[1]
            if hits.min() >= 0:  # FAISS pads with -1 if the probed lists have too few vectors.
                return hits
        return self.exact.search(queries, top)[1]

    def _compute_pair_products(self, queries: FloatArray, rows: IntArray, candidates: IntArray) -> FloatArray:
        """Compute each product separately, so that a score does not depend on the batch as in a matrix product."""
        products = np.empty(len(rows), dtype=np.float32)
        pointers = map(faiss.swig_ptr, (queries, rows, self.vectors, candidates, products))
        faiss.pairwise_indexed_inner_product(queries.shape[1], len(rows), *pointers)  # type: ignore[attr-defined]
        return products


def has_gpu() -> bool:
    return bool(faiss.get_num_gpus())


def require_gpu() -> None:
    if not has_gpu():
        raise InputError("The device is cuda, but FAISS finds no GPU. Swap faiss-cpu for faiss-gpu, or choose cpu.")


@cache
def _get_gpu_resources() -> Any:
    return faiss.StandardGpuResources()
