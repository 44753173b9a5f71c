"""User-based kNN, which gives the similarity term for a sparse log with many items."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array

import factorline
import factorline_training
from factorline.scoring import user_knn
from factorline.scoring.csr import CsrMatrix
from factorline.tasks.recommend.erase import erase_users
from factorline.tasks.recommend.recent_events import RecentEvents
from factorline_training.tasks.recommend import similarity


@pytest.fixture(scope="module")
def model(shop, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(similarity, "_MAX_EASE_ITEM_COUNT", 0)
        return factorline_training.train(shop.pairs, tmp_path_factory.mktemp("user_knn") / "v", items=shop.items)


@pytest.mark.parametrize("neighbour_count", [5, 1000])
def test_scores_equal_their_formula_and_contributions_add_up(monkeypatch, neighbour_count):
    monkeypatch.setattr(user_knn, "_MAX_NEIGHBOUR_COUNT", neighbour_count)
    histories = random_array((60, 30), density=0.2, format="csr", dtype=np.float32, rng=0)
    histories.data[::9] = 0  # Seen, and not chosen.
    history = np.array([2, 3, 11, 20])
    weights = np.array([1, 2, 0.5, 1], dtype=np.float32)
    chosen = histories.toarray() > 0
    counts = chosen.sum(0)
    chosen[chosen.sum(1) == 1] = False
    similarities = chosen[:, history] @ (weights / np.sqrt(counts[history])) / np.sqrt(chosen @ counts**-0.5 + 1e-12)
    nearest = np.argsort(-similarities)[:neighbour_count]
    expected = similarities[nearest] ** 1.5 @ chosen[nearest] / counts**0.2

    knn = user_knn.UserKnn.from_histories(CsrMatrix.from_scipy(histories))
    items, sums = knn.sum_rows(history, weights)
    np.testing.assert_allclose(np.bincount(items, sums, 30), expected, rtol=1e-5)
    contribution_sums = [knn.compute_contributions(history, weights, item).sum() for item in range(30)]
    np.testing.assert_allclose(contribution_sums, expected, rtol=1e-5)


def test_sessions_of_one_click_do_not_crowd_out_longer_ones():
    knn = user_knn.UserKnn.from_histories(CsrMatrix.from_scipy(csr_array([[1, 0, 0]] * 500 + [[1, 1, 0]])))
    assert knn.sum_rows(np.array([0]), np.ones(1))[0].tolist() == [0, 1]
    assert knn.sum_rows(np.array([2]), np.ones(1))[0].tolist() == []


def test_it_ranks_explains_and_gives_a_pair_one_score(model):
    assert isinstance(model.scorer.similarity, user_knn.UserKnn)
    best = model.recommend("u1", explain=True)["items"]
    assert all(hit["id"].startswith("space") and hit["evidence"]["items"] for hit in best)
    assert model.recommend(history=["space-27"], explain=True)["items"][0]["id"].startswith("space")
    all_items = model.recommend("u1", top=1000, include_seen=True)["items"]
    assert model.recommend("u1", top=7, include_seen=True)["items"] == all_items[:7]
    single_scores = [model.score([{"user_id": "u1", "item_id": hit["id"]}])["scores"][0] for hit in all_items]
    assert single_scores == [hit["score"] for hit in all_items]


@pytest.mark.parametrize("history", [["space-1"], ["space-1", "space-9", "space-20"]])
def test_a_history_item_is_scored_without_itself(model, history):
    rows = [{"history": items, "item_id": "space-1"} for items in (history, history[1:])]
    score_with_item, score_without_item = model.score(rows)["scores"]
    assert score_with_item == pytest.approx(score_without_item, abs=1e-4)


def test_a_user_is_not_their_own_neighbour(model):
    """Otherwise an item that only they chose would get a similarity term, even after they retracted it."""
    knn = user_knn.UserKnn.from_histories(CsrMatrix.from_scipy(csr_array([[1, 1, 1, 0], [1, 0, 0, 1]])))
    assert replace(knn, query_user=0).sum_rows(np.array([0, 1]), np.ones(2))[0].tolist() == [0, 3]

    seen_ids = [
        model.directory.item_ids[item] for item in model.directory.histories.get_row(model.directory.users["u1"])[0]
    ]
    recent_events = RecentEvents(model.settings)
    recent_events.add_event({"user_id": "u1", "item_id": seen_ids[0], "event": "dislike"})
    rows = [{"user_id": "u1", "item_id": seen_ids[0]}, {"history": seen_ids[1:], "item_id": seen_ids[0]}]
    user_score, anonymous_score = model.attach_events(recent_events).score(rows)["scores"]
    assert user_score == pytest.approx(anonymous_score)  # The posted history identifies u1, who is excluded.


def test_an_erased_user_is_nobodys_neighbour(model, tmp_path):
    user = model.directory.users["u1"]
    assert user in model.scorer.similarity.item_users.indices
    copied_model = factorline.load(shutil.copytree(model.version_directory.path, tmp_path / "v"))
    erase_users(copied_model.version_directory, lambda id: id == "u1")
    assert user not in factorline.load(tmp_path / "v").scorer.similarity.item_users.indices
