"""Train myFM on a table and score the test rows. Runs in the peers' environment.

Usage: python -m benchmarks.children.table_peer SET_FOLDER SCRATCH_FOLDER
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd
from myfm import MyFMClassifier, MyFMRegressor
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder

from benchmarks.datasets import ANSWERS, TableSet

RANK = 16
SWEEPS = 200
DROPPED_SWEEPS = 10
BINS = 16
QUANTITIES = ("age", "balance", "campaign", "duration", "pdays", "previous")
"""The columns of bank that are binned. Every other number in the sets is an id or a part of a date."""


def choose_encoding(column: str) -> tuple[str, Any, str | list[str]]:
    if column == "text":
        return column, TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True), column
    return column, KBinsDiscretizer(BINS) if column in QUANTITIES else OneHotEncoder(handle_unknown="ignore"), [column]


def main(data: TableSet, work_directory: Path) -> None:
    rows = pd.read_csv(data.train, na_filter=False)
    target = rows.pop(data.target)
    binary = set(target) <= set(ANSWERS)
    y = (target.map(ANSWERS) if binary else target).to_numpy()

    start = time.perf_counter()
    encoder = ColumnTransformer(list(map(choose_encoding, rows.columns)), sparse_threshold=1)
    x = encoder.fit_transform(rows).tocsr()
    column_ranges = [encoder.output_indices_[column] for column in rows.columns]
    model = (MyFMClassifier if binary else MyFMRegressor)(rank=RANK, random_seed=0)
    sizes = [column_range.stop - column_range.start for column_range in column_ranges]
    model.fit(x, y, n_iter=SWEEPS, n_kept_samples=SWEEPS - DROPPED_SWEEPS, group_shapes=sizes)
    seconds = time.perf_counter() - start

    asked = encoder.transform(pd.read_csv(data.test, na_filter=False)[rows.columns]).tocsr()
    scores = model.predict_proba(asked) if binary else model.predict(asked)
    (work_directory / "answer.json").write_text(json.dumps({"train_s": seconds, "scores": scores.tolist()}))


if __name__ == "__main__":
    main(TableSet(Path(sys.argv[1])), Path(sys.argv[2]))
