import csv
from itertools import count

import numpy as np
import pytest

import factorline_training


@pytest.fixture
def write(tmp_path):
    numbers = count()

    def write(rows, **dialect):
        path = tmp_path / f"table-{next(numbers)}.csv"
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]), **dialect)
            writer.writeheader()
            writer.writerows(rows)
        return path

    return write


@pytest.fixture
def train(tmp_path, write):
    """Train on rows or on files, with `y` as the target."""
    numbers = count()

    def train(data, **settings):
        source = write(data) if isinstance(data, list) and isinstance(data[0], dict) else data
        return factorline_training.train(source, tmp_path / f"version-{next(numbers)}", **{"target": "y"} | settings)

    return train


@pytest.fixture
def planted():
    """Rows whose target is a product of the user's and the item's sign, which no additive model can learn."""

    def generate_rows(size, seed=0, binary=False):
        random = np.random.default_rng(seed)
        rows = []
        for user, item, shade, word in random.integers(0, [12, 10, 3, 4], (size, 4)).tolist():
            y = (-1) ** (user + item) + 0.2 * random.normal()
            rows.append(
                {
                    "user_id": f"u{user}",
                    "item_id": f"i{item}",
                    "shade": ["red", "green", "blue"][shade],
                    "text": f"it was on the whole {['fine', 'late', 'warm', 'new'][word]} that day",
                    "y": ["no", "yes"][y > 0] if binary else round(100 + 10 * y, 3),
                }
            )
        return rows

    return generate_rows
