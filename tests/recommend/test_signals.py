"""The sparse signals and the second stage's network, against plain reference implementations."""

from collections import Counter

import numpy as np
import pytest
from scipy.sparse import csr_array

from factorline.scoring import session_knn, transitions
from factorline.scoring.reranker_network import RerankerNetwork
from factorline.tasks.recommend.recent_events import RecentEvents
from factorline.tasks.recommend.signal_index import SignalIndex
from factorline.tasks.recommend.signals import compute_position_weights
from factorline_training.tasks.recommend.events import InteractionEvents
from factorline_training.tasks.recommend.split import split_log


def generate_log(seed, user_count=12, item_count=15, event_count=300):
    random = np.random.default_rng(seed)
    users = random.integers(user_count, size=event_count)
    items = random.integers(item_count, size=event_count)
    days = random.integers(20, size=event_count).astype(float)
    return (user_count, item_count), users, items, np.ones(event_count), days


def build_sequences(shape, *columns):
    return InteractionEvents.from_log(shape, *columns).to_sequences(csr_array(np.ones(shape)), 20.0, 20.0)


def list_histories(sequences):
    return [sequences.get_history(user) for user in range(len(sequences.indptr) - 1)]


@pytest.mark.parametrize(("seed", "item_count", "block_size"), [(0, 15, 8192), (1, 400, 8192), (2, 15, 7)])
def test_transitions_match_a_count_over_all_pairs_of_events(seed, item_count, block_size, monkeypatch):
    monkeypatch.setattr(transitions, "_BLOCK_EVENT_COUNT", block_size)
    sequences = build_sequences(*generate_log(seed, item_count=item_count))
    expected = np.zeros((item_count, item_count, 5))
    user_counts = np.zeros(item_count)
    for items, days in list_histories(sequences):
        steps = np.unique(days, return_inverse=True)[1]
        event_counts = Counter(items)
        user_counts[list(event_counts)] += 1
        for source_index, source in enumerate(items):
            for target_index, target in enumerate(items):
                gap = int(steps[target_index] - steps[source_index])
                if source != target and abs(target_index - source_index) <= transitions.WINDOW_SIZE:
                    decay = 0.7 ** (abs(gap) - 1)
                    channels = [gap == 1, decay * (gap > 0), decay * (gap < 0), gap == 0, 0.25]
                    expected[source, target] += np.array(channels) / event_counts[source]
    expected /= np.sqrt(np.outer(user_counts + 5, user_counts + 5))[..., None]

    matrix = SignalIndex.from_sequences(sequences).transitions
    actual = np.zeros_like(expected)
    actual[np.arange(item_count).repeat(np.diff(matrix.indptr)), matrix.indices] = matrix.channel_roots
    np.testing.assert_allclose(actual, np.sqrt(expected), atol=1e-3)


def test_an_item_keeps_only_its_strongest_transitions(monkeypatch):
    sequences = build_sequences(*generate_log(0))
    full = SignalIndex.from_sequences(sequences).transitions
    monkeypatch.setattr(transitions, "_MIN_NEIGHBOUR_COUNT", 1)
    monkeypatch.setattr(transitions, "_MAX_ENTRY_COUNT", 3 * 15)
    pruned = SignalIndex.from_sequences(sequences).transitions
    for item in range(15):
        assert sorted(pruned.get_row(item)[1]) == sorted(full.get_row(item)[1])[-3:]


@pytest.mark.parametrize("is_supplied", [False, True])
def test_similar_sessions_match_a_scan_of_all_histories(is_supplied):
    sequences = build_sequences(*generate_log(3))
    recent_weights = {4: 0.5, 9: 0.8, 2: 1.0}
    expected = []
    for items, _ in list_histories(sequences)[1:]:
        if 2 in items:
            center = (items == 2).nonzero()[0][-1]
            lags = np.arange(len(items)) - center
            overlap = sum(
                recent_weights.get(item, 0) * 0.85 ** abs(lag) * (1 if lag < 0 else 0.5)
                for item, lag in zip(items, lags, strict=True)
                if 0 < abs(lag) <= session_knn.WINDOW_SIZE
            )
            expected.append(((overlap + 0.1) ** 2, items[abs(lags) <= session_knn.WINDOW_SIZE].tolist()))
    expected = sorted(expected, key=lambda neighbour: -neighbour[0])[2 * is_supplied :]

    sessions = SignalIndex.from_sequences(sequences).sessions
    contexts, weights = sessions.find_neighbours(np.array([4, 9, 2]), np.array([0.5, 0.8, 1.0]), 0, is_supplied)
    similarities = np.array([similarity for similarity, _ in expected])
    np.testing.assert_allclose(weights, similarities / (similarities.sum() + 0.5))
    assert [context[context < 15].tolist() for context in contexts] == [items for _, items in expected]


def test_shuffled_rows_give_the_same_sequences():
    shape, *columns = generate_log(4)
    order = np.random.default_rng(0).permutation(len(columns[0]))
    shuffled = build_sequences(shape, *(column[order] for column in columns))
    np.testing.assert_equal(vars(shuffled), vars(build_sequences(shape, *columns)))


def test_the_events_of_one_step_share_their_position_weights():
    weights = compute_position_weights(np.array([-3.0, -2, -2, -2, 0]))
    np.testing.assert_allclose(weights[0], [0, 0, 0, 0, 1])
    np.testing.assert_allclose(weights[1], [0.6**4, *[(0.6 + 0.6**2 + 0.6**3) / 3] * 3, 1])


def test_feedback_is_ordered_by_timestamp_and_otherwise_by_arrival():
    events = RecentEvents({"event_weights": None})
    timestamps = {"c": "2026-01-02T00:00:00+00:00", "a": "2026-01-01T00:00:00+00:00", "b": "2026-01-02T00:00:00+00:00"}
    for item_id in "cabed":
        events.add_event({"user_id": "u", "item_id": item_id, "timestamp": timestamps.get(item_id)})
    assert events.get_user_sequence("u") == (list("abced"), [0, 1, 1, 2, 3])


def split_events(shape, users, items, days):
    events = InteractionEvents.from_log(shape, users, items, np.ones(len(users)), days)
    ids = [list(map(str, range(count))) for count in shape]
    return events, split_log(events, events.to_pairs(), *ids, np.zeros(shape[1], dtype=bool))


def test_no_repeat_of_the_validation_period_is_trained_on():
    shape, users, items, _, _ = generate_log(5, user_count=600, item_count=40, event_count=20_000)
    events, split = split_events(shape, users, items, np.random.default_rng(0).random(len(users)))
    assert split.has_clock
    assert events.days[~split.held_out_event_mask].max() < events.days[split.held_out_event_mask].min()


def test_positions_as_times_hold_out_the_end_of_every_sequence():
    lengths = np.arange(100) % 8 + 3
    positions = np.concatenate([np.arange(length) for length in lengths])
    users = np.arange(100).repeat(lengths)
    events, split = split_events((100, 10), users, positions, positions / 86_400)
    assert not split.has_clock
    np.testing.assert_array_equal(split.held_out_event_mask, events.items == lengths[events.users] - 1)


def test_an_ensemble_scores_the_mean_of_its_networks_on_clipped_features():
    random = np.random.default_rng(0)
    limits = np.ones(3)
    networks = [
        RerankerNetwork(-limits, limits, random.normal(size=(3, 4)), *random.normal(size=(2, 4)), bias)
        for bias in (1.0, 2.0)
    ]
    features = random.normal(size=(20, 3))
    expected = [
        np.maximum(features.clip(-1, 1) @ network.hidden_weights + network.hidden_biases, 0) @ network.output_weights
        for network in networks
    ]
    scores = RerankerNetwork.from_ensemble(networks).compute_scores(features)
    np.testing.assert_allclose(scores, np.mean(expected, axis=0) + 1.5)
