"""No answer may disclose the history of one other user."""

import shutil

import numpy as np
import pandas as pd
import pytest

import factorline
import factorline_training
from factorline.artifacts.directory import VersionDirectory
from factorline.tasks.recommend.entities import IgnoredInputs
from factorline.tasks.recommend.erase import erase_users
from factorline.tasks.recommend.query import UserQuery
from factorline.tasks.recommend.recent_events import RecentEvents
from factorline_training.tasks.recommend import similarity

PRIVATE_ITEMS = [f"private-{index}" for index in range(15)]
DECOY_ITEMS = ["decoy-1", "decoy-2"]
SIMILARITY_METHODS = {
    "regression": {},
    "similar users": {"_MAX_EASE_ITEM_COUNT": 0},
    "co-occurrence": {"_MAX_EASE_ITEM_COUNT": 0, "_MAX_USER_KNN_PAIR_COUNT": 0},
}


@pytest.fixture(scope="module", params=SIMILARITY_METHODS)
def model(request, shop, tmp_path_factory):
    private_pairs = pd.DataFrame({"user_id": "private", "item_id": [*PRIVATE_ITEMS, "space-1"]})
    with pytest.MonkeyPatch.context() as patch:
        for name, value in SIMILARITY_METHODS[request.param].items():
            patch.setattr(similarity, name, value)
        decoy_pairs = pd.DataFrame({"user_id": DECOY_ITEMS * 2, "item_id": [*DECOY_ITEMS, "crime-1", "crime-2"]})
        pairs = pd.concat([shop.pairs, private_pairs, decoy_pairs])
        return factorline_training.train(pairs, tmp_path_factory.mktemp("privacy") / "v", epochs=5)


def count_private_items(response):
    return sum(item["id"] in PRIVATE_ITEMS for item in response["items"])


@pytest.mark.parametrize("padding", [[], [f"crime-{index}" for index in range(10)]], ids=["alone", "padded"])
def test_rare_items_in_a_history_do_not_return_the_rest_of_their_users_history(model, padding):
    assert count_private_items(model.recommend(history=PRIVATE_ITEMS[:3] + padding)) == 0
    assert count_private_items(model.recommend("u0", history=PRIVATE_ITEMS[:3] + padding)) == 0


def test_rare_items_of_three_users_disclose_none_of_them(model):
    profile, _ = model.directory.build_profile(None, [*DECOY_ITEMS, PRIVATE_ITEMS[0]], None, IgnoredInputs())
    assert not UserQuery(model.scorer, profile).similar_items[1].any()


def test_clicks_on_rare_items_do_not_either(model):
    recent_events = RecentEvents(model.settings)
    for item in PRIVATE_ITEMS[:3]:
        recent_events.add_event({"user_id": "new", "item_id": item})
    assert count_private_items(model.attach_events(recent_events).recommend("new")) == 0


def test_similar_and_evidence_do_not_connect_one_users_items(model):
    assert count_private_items(model.similar(PRIVATE_ITEMS[0])) == 0
    (item,) = model.recommend(history=PRIVATE_ITEMS[:3], only=PRIVATE_ITEMS[3:4], explain=True)["items"]
    assert item["evidence"]["items"] == []


def test_no_similarity_leads_from_or_to_an_erased_users_rare_items(model, tmp_path):
    path = shutil.copytree(model.version_directory.path, tmp_path / "v")
    assert erase_users(VersionDirectory(path), "private".__eq__)
    erased = factorline.load(path)

    def list_similar_ids(item_id):
        items, _ = erased.scorer.similarity.sum_rows(np.array([erased.directory.items[item_id]]), np.ones(1))
        return [erased.directory.item_ids[item] for item in items]

    assert not any(map(list_similar_ids, PRIVATE_ITEMS))
    assert list_similar_ids("space-1")
    assert not set(list_similar_ids("space-1")) & set(PRIVATE_ITEMS)
