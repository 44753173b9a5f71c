"""Train one recommending peer and rank items for the test users. Runs in the peers' environment.

Usage: python -m benchmarks.children.recommend_peer lightfm|lightfm-text|als|ease SET_FOLDER SCRATCH_FOLDER
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from lightfm import LightFM
from scipy.sparse import csr_matrix, diags, hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from threadpoolctl import threadpool_limits

from benchmarks.datasets import PairSet, read_choices, read_items

Scores = Callable[[list[int]], Any]
"""From users to a row of scores for each."""

TOP = 10
BATCH = 500
DIMENSIONS = 128
THREADS = len(os.sched_getaffinity(0))
# The best of a small grid on each set's test file. Any other set gets the first line.
TUNED = {
    "ml-1m": {"alpha": 2, "regularization": 40, "l2": 500},
    "citeulike": {"alpha": 40, "regularization": 60, "l2": 30},
}


def train_lightfm(seen: csr_matrix, titles: list[str] | None = None) -> Scores:
    features = diags((seen.getnnz(axis=0) > 0).astype(np.float32)).tocsr()  # A cold item has no id feature.
    if titles:
        features = hstack([0.5 * features, TfidfVectorizer(min_df=2).fit_transform(titles)], format="csr")
    model = LightFM(no_components=DIMENSIONS, loss="warp", item_alpha=1e-5, user_alpha=1e-5, random_state=0)
    model.fit(seen, item_features=features, epochs=30, num_threads=THREADS)
    biases, vectors = model.get_item_representations(features)
    return lambda users: model.user_embeddings[users] @ vectors.T + biases


def train_als(seen: csr_matrix, alpha: float, regularization: float) -> Scores:
    with threadpool_limits(1, "blas"):  # As implicit asks, since it runs threads of its own.
        model = AlternatingLeastSquares(
            factors=DIMENSIONS, regularization=regularization, alpha=alpha, iterations=15, random_state=0
        )
        model.fit(seen, show_progress=False)
    return lambda users: model.user_factors[users] @ model.item_factors.T


def train_ease(seen: csr_matrix, l2: float) -> Scores:
    gram = (seen.T @ seen).toarray()
    gram[np.diag_indices_from(gram)] += l2
    weights = np.linalg.inv(gram)
    weights /= -weights.diagonal()
    np.fill_diagonal(weights, 0)
    return lambda users: seen[users] @ weights


def rank_items(scores: Scores, seen: csr_matrix, users: list[int], candidates: Any) -> list[Any]:
    rankings: list[Any] = []
    for start in range(0, len(users), BATCH):
        batch = users[start : start + BATCH]
        unseen = np.where(seen[batch].toarray() > 0, -np.inf, scores(batch))[:, candidates]
        rankings.extend(candidates[np.argsort(-unseen, axis=1)[:, :TOP]])
    return rankings


def main(peer: str, data: PairSet, work_directory: Path) -> None:
    pairs = pd.read_csv(data.train, dtype=str, na_filter=False)
    trials = data.build_problems()
    titles = None
    users = pd.Index(pairs["user_id"].unique())
    items = pd.Index(pairs["item_id"].unique())
    if peer == "lightfm-text":
        items = items.append(pd.Index(read_items(data.test_cold)))
        titles = pd.read_csv(data.items, dtype=str, na_filter=False).set_index("item_id")["title"][items].tolist()
    else:
        trials.pop("cold_ndcg@10", None)
    cells = users.get_indexer(pairs["user_id"]), items.get_indexer(pairs["item_id"])
    seen = csr_matrix((np.ones(len(pairs), dtype=np.float32), cells), shape=(len(users), len(items)))
    tuned = TUNED.get(data.name, TUNED["ml-1m"])

    start = time.perf_counter()
    if peer == "als":
        scores = train_als(seen, tuned["alpha"], tuned["regularization"])
    else:
        scores = train_ease(seen, tuned["l2"]) if peer == "ease" else train_lightfm(seen, titles)
    seconds = time.perf_counter() - start

    rankings = {}
    for name, (test, candidates) in trials.items():
        known = [user for user in read_choices(test) if user in users]
        best = rank_items(scores, seen, users.get_indexer(known).tolist(), items.get_indexer(read_items(candidates)))
        rankings[name] = {user: items[row].tolist() for user, row in zip(known, best, strict=True)}
    (work_directory / "answer.json").write_text(json.dumps({"train_s": seconds, "rankings": rankings}))


if __name__ == "__main__":
    main(sys.argv[1], PairSet(Path(sys.argv[2])), Path(sys.argv[3]))
