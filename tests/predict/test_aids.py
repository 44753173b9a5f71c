"""What the default model adds to the factorization machine."""

import numpy as np
import pytest

SENTIMENTS = ["awful", "poor", "okay", "good", "superb"]


def generate_reviews(row_count, seed=0):
    """A review that contains "meh" is rated 3 whatever its sentiment, which no linear model of words can fit."""
    rng = np.random.default_rng(seed)
    rows = []
    for index in range(row_count):
        sentiment = rng.integers(5)
        hedged = rng.random() < 0.4
        words = [SENTIMENTS[sentiment], *["meh"] * hedged, *(f"w{number}" for number in rng.integers(40, size=6))]
        rows.append(
            {"text": " ".join(rng.permutation(words)), "n": index % 2, "y": 3 if hedged else int(sentiment) + 1}
        )
    return rows


def test_stacked_text_feature_models_an_ordinal_target(train):
    model = train(generate_reviews(1200))
    rows = generate_reviews(200, seed=1)
    scores = np.array(model.score(rows)["scores"])
    assert np.sqrt(np.mean((scores - [row["y"] for row in rows]) ** 2)) < 0.3
    requests = [*rows[:5], {"text": ""}, {"text": "zzz"}, rows[0]]
    batch_response = model.score(requests)
    assert batch_response["scores"] == pytest.approx([model.score([row])["scores"][0] for row in requests], abs=1e-6)
    assert batch_response["ignored"] == ["text: 'zzz'"]


def test_cooccurrence_prior_predicts_for_ids_with_uninformative_targets(train):
    """Each of two user groups has its own items, and its own rating of one shared item. The last 40 users lack that."""
    rng = np.random.default_rng(0)
    rows = []
    for user in range(200):
        for item in rng.choice(40, 8, replace=False):
            rows.append({"user_id": user, "item_id": f"{user % 2}-{item}", "y": rng.normal(0, 0.3)})
        if user < 160:
            rows.append({"user_id": user, "item_id": "shared", "y": 2 * (-1) ** user + rng.normal(0, 0.3)})
    requests = [{"user_id": user, "item_id": "shared"} for user in range(160, 200)]

    def compute_error(**settings):
        scores = train(rows, task="predict", **settings).score(requests)["scores"]
        return np.abs(scores - 2 * (-1) ** np.arange(40)).mean()

    assert compute_error() < 0.5 * compute_error(model="bayesian")


def test_rare_ids_select_the_additive_model(train):
    rng = np.random.default_rng(0)
    rows = [{"shop_id": index // 2, "n": index % 7, "y": index % 7 + rng.normal()} for index in range(2000)]
    assert train(rows).report["training"]["model"] == "additive"


def test_cached_cells_score_and_report_like_uncached_ones(train):
    ids = ["1", "True", "red"]
    model = train([{"kind_id": ids[index % 3], "y": index % 3 + index % 5 / 100} for index in range(300)])
    requests = [{"kind_id": value} for value in ("1", "True", 1, True, "blue")]
    first_response = model.score(requests)
    assert first_response["scores"][:4] == pytest.approx([0, 1, 0, 1], abs=0.1)
    assert first_response["ignored"] == ["kind_id: 'blue'"]
    assert model.score(requests) == first_response
    assert model.score([]) == {"scores": [], "ignored": [], "blank": [], "out_of_range": []}
