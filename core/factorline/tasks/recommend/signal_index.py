"""What the second stage knows about a log with times. All of it is derived from the event sequences."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from factorline.arrays import FloatArray, IntArray, find_unique
from factorline.artifacts.directory import VersionDirectory
from factorline.scoring.event_sequences import EventSequences
from factorline.scoring.session_knn import SessionKnn
from factorline.scoring.transitions import TransitionMatrix

SEQUENCES_COMPONENT = "sequences"
_TRANSITIONS_COMPONENT = "transitions"
_CONTEXTS_COMPONENT = "contexts"
_STATISTICS_COMPONENT = "item-statistics"
SIGNAL_FILES = tuple(
    f"{name}.safetensors"
    for name in (_TRANSITIONS_COMPONENT, _CONTEXTS_COMPONENT, _STATISTICS_COMPONENT, SEQUENCES_COMPONENT)
)
"""The files of a `SignalIndex` that hold users' data."""
_TREND_HALF_LIVES = np.array([1 / 256, 1 / 64, 1 / 16, 1 / 4])
"""As shares of the log's duration."""
_MIN_RELATIVE_TREND = 0.02


@dataclass(frozen=True)
class SignalIndex:
    sequences: EventSequences
    transitions: TransitionMatrix
    sessions: SessionKnn
    item_statistics: FloatArray
    """Items by features: the popularity, the repeat rate and, if the times are comparable, the trends and the age."""

    @classmethod
    def from_sequences(cls, sequences: EventSequences) -> Self:
        """A user counts once for an item, however often they chose it, so no single account can make a trend."""
        item_count = sequences.item_count
        pair_keys, event_pairs = find_unique(sequences.get_event_users() * item_count + sequences.items)
        pair_items = pair_keys % item_count
        event_counts = np.bincount(event_pairs)
        user_counts = np.bincount(pair_items, minlength=item_count).astype(np.float64)
        transitions = TransitionMatrix.from_sequences(sequences, 1 / event_counts[event_pairs], user_counts)
        latest_events = np.zeros(len(pair_keys), dtype=np.int64)
        np.maximum.at(latest_events, event_pairs, np.arange(len(event_pairs)))
        sessions = SessionKnn.from_sequences(sequences, latest_events)
        repeat_counts = np.bincount(pair_items, np.log(event_counts), item_count)
        statistics = [np.log1p(user_counts), repeat_counts / (user_counts + 3)]
        if sequences.time_scale:
            statistics += _compute_time_statistics(sequences, latest_events)
        return cls(sequences, transitions, sessions, np.column_stack(statistics).astype(np.float32))

    @classmethod
    def load(cls, version: VersionDirectory) -> Self:
        return cls(
            version.read_component(SEQUENCES_COMPONENT, EventSequences),
            version.read_component(_TRANSITIONS_COMPONENT, TransitionMatrix),
            version.read_component(_CONTEXTS_COMPONENT, SessionKnn),
            version.read_values(_STATISTICS_COMPONENT)["values"],
        )

    def save(self, version: VersionDirectory) -> None:
        version.write_component(SEQUENCES_COMPONENT, self.sequences)
        version.write_component(_TRANSITIONS_COMPONENT, self.transitions)
        version.write_component(_CONTEXTS_COMPONENT, self.sessions)
        version.write_values(_STATISTICS_COMPONENT, {"values": self.item_statistics})


def _compute_time_statistics(sequences: EventSequences, latest_events: IntArray) -> list[FloatArray]:
    """Return each item's relative popularity at several half-lives, and the time since its first event."""
    ages = -sequences.days / sequences.time_scale
    pair_items = sequences.items[latest_events]
    pair_ages = ages[latest_events]
    statistics = []
    for half_life in _TREND_HALF_LIVES:
        trends = np.bincount(pair_items, 0.5 ** (pair_ages / half_life), sequences.item_count)
        mean_trend = trends.sum() / max(np.count_nonzero(trends), 1)
        statistics.append(np.log(trends / max(mean_trend, 1e-12) + _MIN_RELATIVE_TREND))
    item_ages = np.zeros(sequences.item_count)
    np.maximum.at(item_ages, sequences.items, ages)
    return [*statistics, np.log(item_ages + _TREND_HALF_LIVES[0])]
