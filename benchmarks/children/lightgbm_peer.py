"""Train LightGBM on a table and predict for the test rows. Runs in the peers' environment.

Usage: python -m benchmarks.children.lightgbm_peer SET_DIRECTORY WORK_DIRECTORY
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OrdinalEncoder

from benchmarks.datasets import ANSWERS, TableSet

PARAMETERS = {"n_estimators": 3000, "learning_rate": 0.05, "num_leaves": 31, "verbose": -1}
EARLY_STOPPING_ROUNDS = 50
VALIDATION_FRACTION = 0.1
MIN_TEXT_LENGTH = 15


def choose_encoding(name: str, cells: pd.Series) -> tuple[str, Any, str | list[str]]:
    is_numeric = pd.api.types.is_numeric_dtype(cells)
    if is_numeric and not name.endswith("_id"):
        return name, "passthrough", [name]
    if not is_numeric and cells.str.len().mean() >= MIN_TEXT_LENGTH and cells.nunique() > len(cells) / 4:
        return name, TfidfVectorizer(ngram_range=(1, 2), min_df=10, sublinear_tf=True), name
    return name, OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan), [name]


def read_table(path: Path) -> pd.DataFrame:
    rows = pd.read_csv(path)
    return rows.fillna(dict.fromkeys(rows.select_dtypes(exclude="number").columns, ""))


def main(data: TableSet, work_directory: Path) -> None:
    rows = read_table(data.train)
    target = rows.pop(data.target)
    is_numeric = pd.api.types.is_numeric_dtype(target)

    start = time.perf_counter()
    encodings = [choose_encoding(name, cells) for name, cells in rows.items()]
    encoder = ColumnTransformer(encodings)
    x = csr_matrix(encoder.fit_transform(rows), dtype=float)
    categories = [
        encoder.output_indices_[name].start for name, step, _ in encodings if isinstance(step, OrdinalEncoder)
    ]
    x_train, x_validation, y_train, y_validation = train_test_split(
        x, target, test_size=VALIDATION_FRACTION, random_state=0
    )
    model = (lightgbm.LGBMRegressor if is_numeric else lightgbm.LGBMClassifier)(**PARAMETERS)
    model.fit(
        x_train,
        y_train,
        eval_set=[(x_validation, y_validation)],
        categorical_feature=categories,
        callbacks=[lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)],
    )
    training_end = time.perf_counter()

    x_test = csr_matrix(encoder.transform(read_table(data.test)[rows.columns]), dtype=float)
    is_binary = set(target) == set(ANSWERS)
    predictions = model.predict_proba(x_test)[:, 1] if is_binary else model.predict(x_test)
    result = {
        "train_s": training_end - start,
        "test_s": time.perf_counter() - training_end,
        "scores": predictions.tolist(),
    }
    (work_directory / "answer.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(TableSet(Path(sys.argv[1])), Path(sys.argv[2]))
