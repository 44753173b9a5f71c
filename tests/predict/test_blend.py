"""The default model's boosted trees, against plain reference implementations and planted effects."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import factorline
import factorline_training
from factorline.scoring.blend import convert_scores
from factorline.scoring.trees import ObliviousTrees
from factorline.tasks.predict.erase import erase_table_users
from factorline_training.boosting.booster import Booster, BoostingData, choose_thresholds
from factorline_training.boosting.kernels import find_splits
from factorline_training.tasks.predict.blend import choose_tree_weight
from factorline_training.tasks.predict.target_data import TargetData
from support import write_csv


def generate_rows(row_count, seed):
    """The target has a three-way interaction, a ratio of correlated numbers, and an effect of each user."""
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(row_count):
        a, b, c = random.uniform(-1, 1, 3).round(3).tolist()
        households = round(float(np.exp(random.normal(5, 1))), 1)
        rooms_per_household = random.uniform(4, 6)
        user = int(random.integers(60))
        y = 4 * (a > 0) * (b > 0) * (c > 0) + 2 * (rooms_per_household > 5) + 3 * (user == 7) + random.normal(0, 0.2)
        rooms = round(households * rooms_per_household, 1)
        rows.append({"user_id": user, "a": a, "b": b, "c": c, "households": households, "rooms": rooms, "y": y})
    return rows


@pytest.fixture(scope="module")
def blend(tmp_path_factory):
    directory = tmp_path_factory.mktemp("blend")
    source = write_csv(directory / "rows.csv", generate_rows(2500, seed=0))
    return factorline_training.train(source, directory / "version", target="y")


def test_trees_learn_what_a_factorization_machine_cannot(blend):
    rows = generate_rows(500, seed=1)
    errors = np.array(blend.score(rows)["scores"]) - [row["y"] for row in rows]
    training = blend.report["training"]
    assert training["model"] == "blend"
    assert training["members"]["trees"] > 0.5
    assert sum(training["members"].values()) == pytest.approx(1)
    assert errors.std() < 0.45  # The three-way term alone leaves a pairwise model an error of 0.5.
    assert blend.report["metrics"]["rmse"] < 0.45


def test_a_row_scores_alike_alone_and_in_a_batch(blend):
    rows = [*generate_rows(300, seed=2), {}, {"a": 1e12, "households": 0, "user_id": "new"}]
    alone = [blend.score([row])["scores"][0] for row in rows[-20:]]
    assert blend.score(rows)["scores"][-20:] == pytest.approx(alone, abs=1e-4)
    assert blend.score([])["scores"] == []


def test_a_forgotten_user_scores_like_an_unseen_one(blend, tmp_path):
    row = generate_rows(1, seed=3)[0]
    requests = [row | {"user_id": 7}, row | {"user_id": "unseen"}]
    known_score, unseen_score = blend.score(requests)["scores"]
    assert known_score > unseen_score + 2
    assert blend.exclude_users("7".__eq__).score(requests)["scores"] == [unseen_score] * 2
    path = shutil.copytree(blend.version_directory.path, tmp_path / "copy")
    assert erase_table_users(factorline.load(path).version_directory, "7".__eq__)
    erased = factorline.load(path)
    assert erased.score(requests)["scores"] == [unseen_score] * 2
    code = blend.features.featurizers[0].value_indices["7"] + 1
    assert code in blend.form.inputs.keys >> 32
    assert code not in {*(erased.form.inputs.keys >> 32), *(erased.form.inputs.keys & 0xFFFFFFFF)}
    other_users = [row | {"user_id": user} for user in (6, 8)]
    assert erased.score(other_users) == blend.score(other_users)
    assert not erase_table_users(erased.version_directory, "7".__eq__)
    assert erase_table_users(erased.version_directory, lambda _: True)
    assert factorline.load(path).score(other_users)["scores"] == [unseen_score] * 2


def test_serving_a_blend_imports_no_training_library(blend):
    code = (
        "import sys, factorline; factorline.load(sys.argv[1]).score([{'a': 1}], explain=True); "
        "print(sorted({'torch', 'numba', 'factorline_training'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", code, blend.version_directory.path]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == "[]"


def test_trees_that_do_not_pay_are_dropped(train):
    random = np.random.default_rng(0)
    user_vectors, item_vectors = random.normal(size=(2, 40, 2))
    rows = [
        {"user_id": user, "item_id": item, "y": user_vectors[user] @ item_vectors[item] + random.normal(0, 0.3)}
        for user in range(40)
        for item in range(40)
    ]
    model = train(rows, task="predict")
    assert model.report["training"]["model"] == "bayesian"
    assert not model.version_directory.has_component("trees")


def test_exact_values_of_a_number_and_pairs_of_ids_get_target_statistics(train):
    random = np.random.default_rng(0)
    prices = random.uniform(1, 500, 150).round(2)
    price_effects = random.normal(size=150)
    pair_effects = random.normal(size=(60, 5))
    rows = []
    for price, user, day in random.integers(0, [150, 60, 5], (4300, 3)).tolist():
        y = price_effects[price] + pair_effects[user, day] + random.normal(0, 0.1)
        rows.append({"price": prices[price], "user_id": f"u{user}", "day": "abcde"[day], "y": y})
    model = train(rows[:4000])
    errors = np.array(model.score(rows[4000:])["scores"]) - [row["y"] for row in rows[4000:]]
    assert errors.std() < 0.6  # Without either kind of statistics, it is near 1.


def test_the_weight_is_the_least_squares_one_unless_a_member_is_useless():
    random = np.random.default_rng(0)
    y, first_noise, second_noise = random.normal(size=(3, 20_000))
    target = TargetData(y, np.ones(len(y), dtype=bool), binary=False)
    base_outputs = y + 0.2 * first_noise
    # Independent errors are weighted by their inverse variances.
    assert choose_tree_weight(target, base_outputs, y + 0.4 * second_noise, 0.003) == pytest.approx(0.2, abs=0.02)
    assert choose_tree_weight(target, base_outputs, base_outputs + second_noise, 0.003) == 0
    assert choose_tree_weight(target, base_outputs, y + 0.01 * second_noise, 0.003) == 1
    assert choose_tree_weight(target, base_outputs, base_outputs, 0.003) == 0


def test_splits_have_the_largest_gain_of_an_exhaustive_search():
    random = np.random.default_rng(0)
    bin_counts = np.array([2, 9, 30, 1])
    bins = random.integers(0, bin_counts[:, None], (4, 400)).astype(np.uint8)
    rows = np.arange(0, 400, 2, dtype=np.uint32)
    gradients = random.normal(size=200).astype(np.float32)
    hessians = random.uniform(0.1, 1, 200).astype(np.float32)
    splits = np.zeros((4, 2), dtype=np.int64)
    find_splits(bins, bin_counts, rows, gradients, hessians, np.tile(np.arange(4), (4, 1)), 3.0, splits)

    nodes = np.zeros(200, dtype=int)
    for input_index, bin_index in splits.tolist():
        gains = {}
        for candidate, bin_count in enumerate(bin_counts):
            for threshold in range(bin_count - 1):
                children = 2 * nodes + (bins[candidate, rows] > threshold)
                gains[candidate, threshold] = sum(
                    gradients[children == child].sum() ** 2 / (hessians[children == child].sum() + 3)
                    for child in set(children)
                )
        assert gains[input_index, bin_index] == pytest.approx(max(gains.values()), rel=1e-4)
        nodes = 2 * nodes + (bins[input_index, rows] > bin_index)


def test_served_trees_equal_a_loop_over_trees_and_levels():
    random = np.random.default_rng(0)
    trees = ObliviousTrees(
        split_inputs=random.integers(0, 5, 20),
        thresholds=random.normal(size=20).astype(np.float32),
        tree_splits=random.integers(0, 20, (6, 900)),
        leaves=random.normal(size=(900, 64, 3)).astype(np.float32),
        bias=random.normal(size=3),
    )
    inputs = random.normal(size=(5, 60)).astype(np.float32)
    inputs[2, ::3] = np.nan
    scores = trees.compute_scores(inputs)
    for row in (0, 1, 59):
        expected = trees.bias.copy()
        for tree, splits in enumerate(trees.tree_splits.T):
            bits = [inputs[trees.split_inputs[split], row] > trees.thresholds[split] for split in splits]
            expected += trees.leaves[tree, sum(int(bit) << level for level, bit in enumerate(bits))]
        assert scores[row] == pytest.approx(expected)


@pytest.mark.parametrize("objective", ["squared", "logistic", "softmax"])
def test_exported_trees_reproduce_the_booster_and_learn_blanks(objective):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(3, 900)).astype(np.float32)
    inputs[0, ::4] = np.nan
    inputs[1] = 5
    is_blank = np.isnan(inputs[0])
    outputs = np.stack((is_blank, ~is_blank) if objective == "softmax" else (is_blank,)).astype(float)
    booster = Booster(BoostingData(inputs, np.arange(3), outputs[:, :600], objective), 0.3, seed=0)
    booster.add_trees(40)
    predictions = convert_scores(objective, booster.export_trees(40).compute_scores(inputs[:, 600:]))
    assert predictions == pytest.approx(booster.predict_held_out(), abs=1e-5)
    assert np.atleast_2d(predictions.T) == pytest.approx(outputs[:, 600:], abs=0.1)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.floats(width=32, allow_nan=False), min_size=1, max_size=200))
def test_thresholds_separate_all_of_a_few_distinct_values(numbers):
    values = np.array(numbers, dtype=np.float32)
    bins = choose_thresholds(values).searchsorted(np.unique(values))
    assert bins.tolist() == list(range(len(bins)))
