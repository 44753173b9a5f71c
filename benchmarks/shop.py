"""Generate a large shop's log with planted tastes. One seed always gives the same files.

Usage, to keep the files: python -m benchmarks.shop FOLDER ITEMS
"""

import sys
from pathlib import Path

import duckdb
import numpy as np
from numpy.typing import NDArray

from benchmarks.datasets import PairSet

Ints = NDArray[np.int64]

FEWEST_ITEMS = 1000
PAIRS_AN_ITEM = 10
ITEMS_A_USER = 2
ITEMS_A_CLUSTER = 1000
FEWEST_CLUSTERS = 20
CLUSTERS_A_CATEGORY = 5
PREFERENCES_PER_USER = 2
STRAY_SHARE = 0.1
ZIPF_OFFSET = 10  # Flattens the head, so that the pairs reach most of the catalogue.


def sample_zipf(random: np.random.Generator, size: int, count: int) -> Ints:
    """Ranks below `size`, with odds close to 1 / (rank + ZIPF_OFFSET), by inverting that curve's integral."""
    ranks = ZIPF_OFFSET * (1 + size / ZIPF_OFFSET) ** random.random(count) - ZIPF_OFFSET
    return np.minimum(ranks.astype(np.int64), size - 1)


def write_shop(data: PairSet, items: int, seed: int = 0) -> None:
    """Item `i` lies in cluster `i % clusters`. A user picks from a few clusters, and now and then from anywhere."""
    random = np.random.default_rng(seed)
    users = items // ITEMS_A_USER
    pairs = items * PAIRS_AN_ITEM
    clusters = max(items // ITEMS_A_CLUSTER, FEWEST_CLUSTERS)
    preferences = random.integers(clusters, size=(users, PREFERENCES_PER_USER))
    activity = random.lognormal(0, 0.7, users)

    keys = np.empty(0, dtype=np.int64)
    while len(keys) < pairs:  # A pair that is drawn twice counts once.
        count = pairs - len(keys) + pairs // 8
        who = np.repeat(np.arange(users), random.multinomial(count, activity / activity.sum()))
        liked = preferences[who, random.integers(PREFERENCES_PER_USER, size=count)]
        what = liked + clusters * sample_zipf(random, items // clusters, count)
        stray = random.random(count) < STRAY_SHARE
        what[stray] = sample_zipf(random, items, int(stray.sum()))
        keys = np.sort(np.concatenate([keys, who * items + what]))
        keys = keys[np.diff(keys, prepend=-1) > 0]
    who, what = np.divmod(random.permutation(keys)[:pairs], items)

    names = random.permutation(items)  # So that an id says nothing about its item.
    categories = np.arange(items) % clusters // CLUSTERS_A_CATEGORY
    with duckdb.connect() as db:
        db.register("pairs", {"who": who, "what": names[what]})
        db.register("items", {"name": names, "category": categories})
        db.sql("SELECT 'u' || who AS user_id, 'i' || what AS item_id FROM pairs").write_csv(str(data.train))
        db.sql("SELECT 'i' || name AS item_id, 'c' || category AS category FROM items ORDER BY name").write_csv(
            str(data.items)
        )


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    directory.mkdir(parents=True, exist_ok=True)
    write_shop(PairSet(directory, ".csv"), int(sys.argv[2]))
