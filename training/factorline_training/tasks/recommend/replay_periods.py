"""Halve the validation period, so that the second stage is judged on later events than it has learned from.

A network can recognize an item by its statistics. If it were judged on the period that it learned from, even on other
users, it would know that period's bestsellers in advance.
"""

from dataclasses import dataclass, replace

import numpy as np

from factorline.scoring.event_sequences import EventSequences
from factorline.tasks.recommend.signal_index import SignalIndex
from factorline_training.evaluation.split import hash_ids
from factorline_training.tasks.recommend.dataset import RecommendDataset
from factorline_training.tasks.recommend.interactions import InteractionData
from factorline_training.tasks.recommend.split import build_event_mask, select_validation_users


@dataclass(frozen=True)
class ReplayPeriod:
    """The events from `dataset.start_days` to `end_day`. `interactions` and `signals` have only the earlier ones."""

    dataset: RecommendDataset
    interactions: InteractionData
    signals: SignalIndex
    end_day: float = np.inf


def build_sequences(dataset: RecommendDataset, interactions: InteractionData, is_final: bool) -> EventSequences:
    """Return the events of the pairs of `interactions`. Unless `is_final`, they end before the validation period."""
    first_day = float(dataset.pairs.first_days.min())
    end_day = float(dataset.pairs.last_days.max())
    time_scale = end_day - first_day if dataset.has_clock else 0.0
    if not is_final:
        end_day = min(end_day, float(dataset.start_days.min()))
    events = dataset.events if is_final else dataset.training_events
    return events.to_sequences(interactions.history_weights, end_day, time_scale)


def build_final_signals(dataset: RecommendDataset, interactions: InteractionData) -> SignalIndex:
    return SignalIndex.from_sequences(build_sequences(dataset, interactions, is_final=True))


def build_replay_periods(
    dataset: RecommendDataset, interactions: InteractionData, max_history: int
) -> list[ReplayPeriod]:
    """Return both halves of the validation period, or the whole of it if users' times are not comparable.

    `interactions` are the validation model's.
    """
    assert interactions.sequences
    whole_period = ReplayPeriod(dataset, interactions, SignalIndex.from_sequences(interactions.sequences))
    if not dataset.has_clock:
        return [whole_period]
    events = dataset.events
    days = events.days[events.days >= dataset.start_days[events.users]]
    if not len(days):
        return [whole_period]
    middle_day = float(max(np.quantile(days, 0.5, method="higher"), np.nextafter(days.min(), np.inf)))
    later_dataset = _postpone_split(dataset, interactions, middle_day)
    later_interactions = InteractionData.from_pairs(
        later_dataset.training_pairs, dataset.users.features, interactions.half_lives, max_history
    )
    sequences = build_sequences(later_dataset, later_interactions, is_final=False)
    later_half = ReplayPeriod(
        later_dataset, replace(later_interactions, sequences=sequences), SignalIndex.from_sequences(sequences)
    )
    return [replace(whole_period, end_day=middle_day), later_half]


def _postpone_split(dataset: RecommendDataset, interactions: InteractionData, start_day: float) -> RecommendDataset:
    """Return `dataset` with a validation period from `start_day`. Items that `interactions` lack stay held out."""
    pairs = dataset.pairs
    start_days = np.maximum(dataset.start_days, start_day)
    is_cold = interactions.item_counts[pairs.items] == 0
    held_out_mask = dataset.held_out_mask & (is_cold | (pairs.first_days >= start_day))
    return replace(
        dataset,
        held_out_mask=held_out_mask,
        held_out_event_mask=build_event_mask(dataset.events, pairs, held_out_mask, start_days),
        validation_users=select_validation_users(pairs, held_out_mask, hash_ids(dataset.users.ids)),
        start_days=start_days,
    )
