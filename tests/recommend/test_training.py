"""Training a recommender on logs as they come."""

import random

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array, random_array

import factorline_training
from factorline.artifacts.directory import VersionDirectory
from factorline.errors import InputError
from factorline.job_config import TrainingJobConfig
from factorline.retrieval.index import VectorIndex
from factorline.settings import Settings
from factorline_training.tasks.recommend import similarity
from factorline_training.tasks.recommend.approximate_index import add_approximate_index


def get_ids(response):
    return [item["id"] for item in response["items"]]


def retrain_model(active, pairs, output_directory, **options):
    """Return the report of a training on `pairs` whose gate compares it with `active`."""
    path = output_directory.with_suffix(".csv")
    pairs.to_csv(path, index=False)
    config = TrainingJobConfig(data=[path], out=output_directory, baseline=active.version_directory.path, **options)
    return factorline_training.run_job(config)


def test_the_report_has_known_and_cold_items_beside_popularity(books):
    model_metrics = books.report["metrics"]
    baseline_metrics = books.report["popular"]
    assert model_metrics["known"]["ndcg@10"] > 2.5 * baseline_metrics["known"]["ndcg@10"]
    assert model_metrics["cold"]["ndcg@10"] > baseline_metrics["cold"]["ndcg@10"]
    assert model_metrics["known"]["coverage"] > 0.5 > baseline_metrics["known"]["coverage"]


def test_noise_for_text_does_not_hurt_known_items(train, shop):
    rng = random.Random(0)
    words = [f"word{letter}{other}" for letter in "abcdefgh" for other in "bcdfg"]
    noise = pd.DataFrame({"item_id": shop.items.item_id, "title": [" ".join(rng.sample(words, 9)) for _ in range(120)]})
    test = shop.pairs.sample(frac=0.2, random_state=0)

    def measure_ndcg(items):
        model = train(shop.pairs.drop(test.index), items=items)
        return factorline_training.evaluate(model.version_directory.path, test)["metrics"]["known"]["ndcg@10"]

    assert measure_ndcg(noise) > measure_ndcg(None) - 0.02


def test_a_drifting_log_is_ranked_by_its_latest_events(train):
    """Users change genre halfway, a hit takes over late, and one item appears only in the very last days."""
    rng = random.Random(0)
    rows = []
    for user in range(300):
        early_genre, late_genre = rng.sample(range(6), 2)
        for day in rng.sample(range(200), 24):
            genre = early_genre if day < 120 else late_genre
            rows.append((f"u{user}", f"g{genre}-{rng.randrange(30)}", day))
        rows.append((f"u{user}", "old hit", rng.randrange(30)))
        if user % 2:
            rows.append((f"u{user}", "new hit", rng.randrange(165, 200)))
        if user and late_genre == 0:
            rows.append((f"u{user}", "latest", 199))
        if not user:
            current_genre = late_genre
    rows += [("u1", "stray", 30_000), ("u2", "stray", -20_000)]
    log = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    model = train(log.assign(timestamp=pd.Timestamp("2025-01-01") + pd.to_timedelta(log.timestamp, "D")))
    assert get_ids(model.recommend(top=1)) == ["new hit"]
    assert sum(id.startswith(f"g{current_genre}-") for id in get_ids(model.recommend("u0"))) >= 7
    assert "latest" in get_ids(model.recommend(history=["g0-1", "g0-2", "g0-3"], top=15))
    assert model.report["training"]["half_life_days"]["taste"] < 100


def test_event_types_repeats_and_a_bot(train, shop):
    log = shop.pairs.assign(event="view")
    mixed = [("mixed", f"crime-{n}", "view") for n in range(3)] + [
        ("mixed", f"space-{n}", "Purchase") for n in range(3)
    ]
    bot = [("bot", f"{genre}-{n}", "view") for genre in ("crime", "travel") for n in range(25)] * 200
    mixed += [("picky", f"space-{n}", event) for n in range(3) for event in ("view", "Thumbs down")]
    mixed += [("picky", "crime-0", "purchased"), *(("picky", f"crime-{n}", "impression") for n in range(25))]
    extra_events = pd.DataFrame([*mixed, ("mixed", "space-3", "hated"), *bot], columns=log.columns)
    model = train(pd.concat([log, extra_events]), event_weights={"hated": 0}, max_history=12)
    response = get_ids(model.recommend("mixed", top=5))
    assert all(id.startswith("space") for id in response) and "space-3" not in response
    assert all(
        id.startswith("crime") for id in get_ids(model.recommend("u0")) + get_ids(model.recommend("picky", top=5))
    )
    assert not any(id.startswith(("crime", "travel")) for id in get_ids(model.recommend("bot", top=100)))


def test_unusual_ids_stay_distinct_in_a_tiny_log(train):
    unusual_ids = ["007", "7", "9007199254740993", "NA", "a/b", "Åsa"]
    model = train(pd.DataFrame({"user_id": unusual_ids, "item_id": unusual_ids}))
    for id in unusual_ids:
        assert sorted(get_ids(model.recommend(id))) == sorted(set(unusual_ids) - {id})


def test_a_target_makes_the_score_a_rating_and_leaves_the_order(train, shop):
    is_good = shop.pairs.item_id.str.split("-").str[1].astype(int) % 2
    items = shop.items.assign(quality=["poor", "fine"] * 60)
    model = train(shop.pairs.assign(stars=2 + 3 * is_good), target="stars", items=items)
    hits = model.recommend("u1")["items"]
    assert all(hit["id"].startswith("space") for hit in hits)
    assert [hit["affinity"] for hit in hits] == sorted((hit["affinity"] for hit in hits), reverse=True)
    scores = model.score([{"user_id": "u1", "item_id": hit["id"]} for hit in hits])["scores"]
    assert scores == [hit["score"] for hit in hits]
    assert scores == pytest.approx([2 + 3 * (int(hit["id"][6:]) % 2) for hit in hits], abs=0.4)
    poor, fine = model.score([{"user_id": "u1", "quality": quality} for quality in ("poor", "fine")])["scores"]
    assert fine > poor + 0.5


@pytest.mark.long
def test_the_gate_rejects_shuffled_ratings_though_the_pairs_are_the_same(train, shop, tmp_path):
    stars = 2 + 3 * (shop.pairs.item_id.str.split("-").str[1].astype(int) % 2)
    active = train(shop.pairs.assign(stars=stars), target="stars", epochs=5)

    def evaluate_gate(name, ratings):
        settings = Settings(target="stars", epochs=5)
        return retrain_model(active, shop.pairs.assign(stars=ratings), tmp_path / name, settings=settings)["gate"]

    assert evaluate_gate("same", stars)["passed"]
    shuffled_gate = evaluate_gate("shuffled", np.random.default_rng(0).permutation(stars))
    assert not shuffled_gate["passed"]
    assert "ratings" in shuffled_gate["detail"]


@pytest.mark.long
def test_the_gate_passes_a_log_that_gained_new_users_whose_ratings_are_harder(train, shop, tmp_path):
    known_pairs = shop.pairs.assign(stars=1 + shop.pairs.user_id.str[1:].astype(int) % 5)
    active = train(known_pairs, target="stars", epochs=5)
    new_user_pairs = known_pairs.assign(user_id=[f"new{n}" for n in range(len(known_pairs))])
    pairs = pd.concat([known_pairs, new_user_pairs])
    report = retrain_model(active, pairs, tmp_path / "grown", settings=Settings(target="stars", epochs=5))
    assert report["rating"]["rmse"] > 2 * active.report["rating"]["rmse"]
    assert report["gate"]["passed"]


def test_the_gate_passes_the_same_log_and_rejects_a_shuffled_one(books, shop, tmp_path):
    tables = {"items": tmp_path / "items.csv", "users": tmp_path / "users.csv"}
    shop.items.to_csv(tables["items"], index=False)
    shop.users.to_csv(tables["users"], index=False)
    gate = retrain_model(books, shop.pairs, tmp_path / "same", **tables)["gate"]
    assert gate["passed"]
    assert "for the active version" in gate["detail"]
    shuffled_pairs = shop.pairs.assign(item_id=np.random.default_rng(0).permutation(shop.pairs.item_id))
    assert not retrain_model(books, shuffled_pairs, tmp_path / "shuffled", **tables)["gate"]["passed"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda shop: {"data": shop.pairs.assign(item_id="one")}, "fewer than two items"),
        (lambda shop: {"data": shop.pairs, "items": shop.items.assign(item_id=range(120))}, "No id of the item table"),
        (lambda shop: {"data": shop.pairs, "items": shop.items.assign(item_id="crime-1")}, "different rows"),
        (lambda shop: {"data": shop.pairs.assign(time="01/02/2025")}, "--time-format"),
    ],
)
def test_unusable_data_is_refused_with_its_cause(train, shop, change, cause):
    with pytest.raises(InputError, match=cause):
        train(**change(shop))


@pytest.mark.parametrize("uses_ease", [True, False])
def test_item_similarities_equal_their_formulas(monkeypatch, uses_ease):
    monkeypatch.setattr(similarity, "_MAX_EASE_ITEM_COUNT", 100 if uses_ease else 0)
    monkeypatch.setattr(similarity, "_MAX_USER_KNN_PAIR_COUNT", 0)
    monkeypatch.setattr(similarity, "_DENSE_SHARE", 0.4)
    monkeypatch.setattr(similarity, "_USER_BLOCK_SIZE", 7)
    monkeypatch.setattr(similarity, "_MAX_BLOCK_PRODUCT_COUNT", 500)
    user_items = random_array((60, 12), density=0.4, format="csr", dtype=np.float32, rng=0)
    binary = (user_items.toarray() > 0).astype(float)
    counts = binary.sum(0)
    expected = np.zeros((12, 12))
    for i in range(12):
        is_other = np.arange(12) != i
        if uses_ease:
            expected[is_other, i] = np.linalg.solve(
                binary[:, is_other].T @ binary[:, is_other] + 2.5 * counts.mean() * np.eye(11),
                binary[:, is_other].T @ binary[:, i],
            )
        else:
            expected[is_other, i] = (
                (binary[:, i] / np.sqrt(np.maximum(binary.sum(1), 1)))
                @ binary[:, is_other]
                / counts[is_other] ** 0.7
                / counts[i] ** 0.3
            )
    matrix = similarity.fit_similarity(user_items)
    np.testing.assert_allclose(
        csr_array((matrix.data, matrix.indices, matrix.indptr)).toarray(), np.maximum(expected, 0), atol=1e-5
    )


def test_a_large_index_becomes_approximate_and_keeps_its_recall(tmp_path):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(300, 16))
    vectors = (centres[rng.integers(300, size=110_000)] + 0.3 * rng.normal(size=(110_000, 16))).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    index = VectorIndex.from_vectors(vectors, np.zeros(len(vectors), np.float32))
    report = add_approximate_index(index, vectors[:200])
    assert report["kind"] == "approximate" and report["recall"] >= 0.98
    index.save(VersionDirectory(tmp_path), "items")
    loaded_index = VectorIndex.load(VersionDirectory(tmp_path), "items")
    empty = np.zeros(0, dtype=int)
    queries = vectors[200:250]
    shortlists = loaded_index.generate_shortlists(queries, [(empty, empty, empty)] * 50, 10)
    hits = [
        np.isin(np.argsort(-vectors @ query)[:10], shortlist)
        for query, shortlist in zip(queries, shortlists, strict=True)
    ]
    assert loaded_index.approximate and np.mean(hits) >= 0.97


def test_sessions_are_validated_and_the_item_table_joins_on_the_logs_column(train, shop):
    log = shop.pairs.rename(columns={"user_id": "session_id", "item_id": "product_id"})
    items = shop.items.rename(columns={"item_id": "product_id"}).assign(
        id=shop.items.item_id[::-1].to_numpy(),
        price=[f"${n}.99" for n in range(120)],
        author=["Smith, Ann", "Smith, Bo", "Jones, Ann"] * 40,
        meta=['{"year": 1990}', '{"year": 2000}'] * 60,
    )
    model = train(log.assign(timestamp=1_700_000_000 + 60 * np.arange(len(log))), items=items)
    assert model.report["users"]["known"] >= 30
    conditions = {"shelf": "crime", "price": {"max": "9,5"}, "author": "Smith, Ann", "meta": "year: 1990"}
    assert sorted(get_ids(model.recommend(filter=conditions))) == ["crime-0", "crime-6"]
    assert model.recommend(filter={"shelf": "crim"})["ignored"] == ["shelf: 'crim'"]
