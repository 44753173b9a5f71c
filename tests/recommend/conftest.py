import random

import pandas as pd
import pytest

import factorline_training

GENRES = {
    "crime": "murder detective alibi heist",
    "space": "rocket orbit galaxy alien",
    "cooking": "recipe oven spice pastry",
    "travel": "voyage island desert atlas",
}


class Shop:
    """Each user buys within one genre. Items 0 to 24 of each genre have been bought; 25 to 29 never have."""

    def __init__(self):
        rng = random.Random(0)
        self.items = pd.DataFrame(
            {
                "item_id": f"{genre}-{index}",
                "title": "The " + " ".join(rng.sample(words.split(), 2)) + f" of book {rng.randrange(999)}",
                "shelf": genre,
                "tags": "|".join(rng.sample(["new", "sale", "gift", "signed"], 2)),
                "price": f"{5 + index},50",
            }
            for genre, words in GENRES.items()
            for index in range(30)
        )
        genres = list(GENRES) * 100
        self.users = pd.DataFrame(
            {"user_id": f"u{index}", "club": f"{genre} club"} for index, genre in enumerate(genres)
        )
        self.pairs = pd.DataFrame(
            {"user_id": f"u{user}", "item_id": f"{genre}-{index}"}
            for user, genre in enumerate(genres)
            for index in set(rng.choices(range(25), weights=range(30, 5, -1), k=8))
        )


@pytest.fixture(scope="session")
def shop():
    return Shop()


@pytest.fixture(scope="session")
def books(shop, tmp_path_factory):
    return factorline_training.train(
        shop.pairs, tmp_path_factory.mktemp("books") / "v", items=shop.items, users=shop.users
    )


@pytest.fixture
def train(tmp_path):
    def train(data, **settings):
        return factorline_training.train(data, tmp_path / f"v{len(list(tmp_path.iterdir()))}", **settings)

    return train
