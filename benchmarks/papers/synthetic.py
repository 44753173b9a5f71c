"""The synthetic data of the talk on convex FMs, which gives its recipe but neither its sizes nor its noise."""

import json
from pathlib import Path

import numpy as np

from benchmarks.datasets import TableSet, write_csv

ROW_COUNT = 1000
"""The number of rows in each file."""
FEATURE_COUNT = 50
RANK = 5
NOISE = 0.1
"""As a share of the signal's standard deviation."""
KINDS = {
    "synthetic-psd": (True, False),
    "synthetic-psd-diagonal": (True, True),
    "synthetic-signed": (False, False),
    "synthetic-signed-diagonal": (False, True),
}
"""Whether all eigenvalues are positive, and whether the target has the diagonal's terms."""


def write_synthetic(directory: Path, kind: str) -> TableSet:
    positive, diagonal = KINDS[kind]
    random = np.random.default_rng(0)
    x = random.normal(size=(2 * ROW_COUNT, FEATURE_COUNT))
    linear = random.normal(size=FEATURE_COUNT)
    vectors = random.normal(size=(FEATURE_COUNT, RANK))
    z = vectors * (random.random(RANK) if positive else random.normal(size=RANK)) @ vectors.T
    if not diagonal:
        np.fill_diagonal(z, 0)
    y = x @ linear + (x @ z * x).sum(axis=1)
    y += NOISE * y.std() * random.normal(size=len(y))
    rows = list(zip(map(json.dumps, x.tolist()), y.tolist(), strict=True))
    data = TableSet(directory)
    write_csv(data.train, ("x", "y"), rows[:ROW_COUNT])
    write_csv(data.test, ("x", "y"), rows[ROW_COUNT:])
    return data
