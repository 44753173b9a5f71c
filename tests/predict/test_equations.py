"""Each formula against the paper's own double loop, in float64."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.special import softmax

from factorline.scoring import equations
from factorline.scoring.interactions import INTERACTIONS
from factorline.scoring.network import Network, compute_products, split_by_group

few_examples = settings(max_examples=40, derandomize=True, deadline=None)


@st.composite
def generate_cases(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    rows, features, group_count, dimensions = (draw(st.integers(1, max_value)) for max_value in (4, 9, 5, 4))
    x = random.normal(size=(rows, features)) * (random.random((rows, features)) < draw(st.sampled_from([0.3, 1])))
    return (
        random,
        x,
        random.integers(group_count, size=features),
        group_count,
        random.normal(size=(features, 1 + dimensions)),
    )


def compute_fast_scores(x, feature_groups, group_count, table, weights, interaction, activation="linear"):
    sums = (split_by_group(csr_array(x), feature_groups, group_count) @ table).reshape(len(x), group_count, -1)
    return equations.compute_scores(sums, {"bias": np.array([0.5]), **weights}, {}, interaction, activation)


def compute_equation_6(row, table, feature_groups, first, second):
    return sum(
        row[i] * table[i, 1:] @ (row[j] * table[j, 1:])
        for i in range(len(row))
        for j in range(len(row))
        if feature_groups[i] == first and feature_groups[j] == second
    )


def compute_group_vectors(row, table, feature_groups, group_count):
    return [
        sum((row[i] * table[i, 1:] for i in np.flatnonzero(feature_groups == g)), 0 * table[0, 1:])
        for g in range(group_count)
    ]


def compute_first_order_term(row, table):
    return 0.5 + sum(value * weight for value, weight in zip(row, table[:, 0], strict=True))


@few_examples
@given(generate_cases())
def test_structured_is_equation_5(case):
    _, x, feature_groups, group_count, table = case
    expected = [
        compute_first_order_term(row, table)
        + sum(compute_equation_6(row, table, feature_groups, *pair) for pair in combinations(range(group_count), 2))
        for row in x
    ]
    assert compute_fast_scores(x, feature_groups, group_count, table, {}, "dot") == pytest.approx(expected, abs=1e-9)


@few_examples
@given(generate_cases())
def test_a_group_for_each_feature_is_equation_4(case):
    _, x, _, _, table = case
    count = x.shape[1]
    expected = [
        compute_first_order_term(row, table)
        + sum(row[i] * row[j] * (table[i, 1:] @ table[j, 1:]) for i, j in combinations(range(count), 2))
        for row in x
    ]
    assert compute_fast_scores(x, np.arange(count), count, table, {}, "dot") == pytest.approx(expected, abs=1e-9)


@few_examples
@given(generate_cases(), st.sampled_from(["linear", "relu"]))
def test_deep_out_is_equation_7(case, activation):
    random, x, feature_groups, group_count, table = case
    w = np.triu(random.normal(size=(group_count, group_count)), 1)
    inner = [
        sum(
            w[pair] * compute_equation_6(row, table, feature_groups, *pair)
            for pair in combinations(range(group_count), 2)
        )
        for row in x
    ]
    expected = [
        compute_first_order_term(r, table) + (max(s, 0) if activation == "relu" else s)
        for r, s in zip(x, inner, strict=True)
    ]
    assert compute_fast_scores(
        x, feature_groups, group_count, table, {"pairs": w}, "weighted", activation
    ) == pytest.approx(expected, abs=1e-9)


@few_examples
@given(generate_cases())
def test_deep_in_is_equation_8(case):
    random, x, feature_groups, group_count, table = case
    dimensions = table.shape[1] - 1
    layers, biases = (
        random.normal(size=(group_count, dimensions, dimensions)),
        random.normal(size=(group_count, dimensions)),
    )
    expected = []
    for row in x:
        phi = [
            s + np.maximum(s + biases[g], 0) @ layers[g]
            for g, s in enumerate(compute_group_vectors(row, table, feature_groups, group_count))
        ]
        expected.append(compute_first_order_term(row, table) + sum(one @ other for one, other in combinations(phi, 2)))
    weights = {"layers": layers, "layer_biases": biases}
    assert compute_fast_scores(x, feature_groups, group_count, table, weights, "dot") == pytest.approx(
        expected, abs=1e-9
    )


@few_examples
@given(generate_cases())
def test_neural_is_a_network_over_the_groups(case):
    random, x, feature_groups, group_count, table = case
    hidden, biases, output = (
        random.normal(size=(group_count * (table.shape[1] - 1), 3)),
        *random.normal(size=(2, 3)),
    )
    expected = [
        compute_first_order_term(row, table)
        + sum(
            output[unit]
            * max(
                np.concatenate(compute_group_vectors(row, table, feature_groups, group_count)) @ hidden[:, unit]
                + biases[unit],
                0,
            )
            for unit in range(3)
        )
        for row in x
    ]
    weights = {"hidden": hidden, "hidden_biases": biases, "output": output}
    assert compute_fast_scores(x, feature_groups, group_count, table, weights, "neural") == pytest.approx(
        expected, abs=1e-9
    )


@few_examples
@given(generate_cases(), st.sampled_from(["dot", "weighted"]))
def test_each_of_several_outputs_weighs_the_dimensions_of_the_products(case, interaction):
    random, x, feature_groups, group_count, table = case
    first_order_weights = random.normal(size=(x.shape[1], 3))
    readout = random.normal(size=(table.shape[1] - 1, 3))
    biases = random.normal(size=3)
    pair_weights = np.triu(random.normal(size=(group_count, group_count)), 1)
    logits = x @ first_order_weights + biases
    for row, row_logits in zip(x, logits, strict=True):
        vectors = compute_group_vectors(row, table, feature_groups, group_count)
        for first, second in combinations(range(group_count), 2):
            weight = pair_weights[first, second] if interaction == "weighted" else 1
            row_logits += weight * (vectors[first] * vectors[second]) @ readout
    weights = {"bias": biases, "readout": readout, "pairs": pair_weights}
    wide_table = np.hstack((first_order_weights, table[:, 1:]))
    network = Network(wide_table, feature_groups, group_count, np.arange(0), weights, interaction, "linear", False)
    assert network.predict(csr_array(x)) == pytest.approx(softmax(logits, axis=1), abs=1e-5)


@few_examples
@given(generate_cases())
def test_folded_weighted_interaction_is_the_weighted_sum_over_pairs_of_groups(case):
    random, _, _, query_group_count, _ = case
    queries = random.normal(size=(query_group_count, 2, 4))
    candidates = random.normal(size=(3, 5, 4))
    pair_weights = random.normal(size=(query_group_count, 3))
    interaction = INTERACTIONS["weighted"]
    folded_queries = np.hstack(interaction.fold_queries(queries))
    folded_candidates = np.hstack(interaction.fold_candidates(candidates, {"pairs": pair_weights}))
    expected = sum(weight * queries[i] @ candidates[j].T for (i, j), weight in np.ndenumerate(pair_weights))
    assert folded_queries @ folded_candidates.T == pytest.approx(expected, abs=1e-9)


@few_examples
@given(generate_cases())
def test_polynomial_is_equation_1(case):
    random, x, _, _, table = case
    pairs = np.unique(compute_products(csr_array(x))[1])[::2]
    w = dict(zip((divmod(key, 2**32) for key in pairs.tolist()), random.normal(size=len(pairs)), strict=True))
    column = np.array([*table[:, 0], *w.values()])[:, None]
    model = Network(column, np.zeros(len(column), dtype=int), 1, pairs, {"bias": [0.5]}, "dot", "linear", False)
    expected = [
        compute_first_order_term(row, table)
        + sum(w.get((i, j), 0) * row[i] * row[j] for i, j in combinations(range(len(row)), 2))
        for row in x
    ]
    assert model.predict(csr_array(x)) == pytest.approx(expected, abs=1e-9)
