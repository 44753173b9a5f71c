import pandas as pd

from benchmarks.datasets import PairSet
from benchmarks.shop import write_shop


def test_a_shop_has_the_stated_size_and_planted_preferences_and_follows_its_seed(tmp_path):
    data = PairSet(tmp_path, ".csv")
    write_shop(data, 2000)
    first = data.train.read_bytes()
    write_shop(data, 2000)
    assert data.train.read_bytes() == first

    pairs = pd.read_csv(data.train)
    items = pd.read_csv(data.items)
    described = pairs.drop_duplicates().merge(items)
    assert (len(described), items["item_id"].nunique()) == (20_000, 2000)
    assert 950 < pairs["user_id"].nunique() <= 1000
    counts = described.groupby(["user_id", "category"]).size()
    assert counts.groupby("user_id").nlargest(2).sum() > 0.9 * len(described)
