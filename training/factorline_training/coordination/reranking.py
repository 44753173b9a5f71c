"""Fit the network of a second stage to lists of candidates, for any task.

The lists are in two folds, and each fold trains one network. So every list can be judged by a network that has not
seen it, and the mean of both networks has learned from all lists.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.scoring.reranker_network import RerankerNetwork
from factorline_training.coordination.client import TrainerClient
from factorline_training.coordination.messages import CreateTrainer, ExportReranker, RunEpoch, SetExamples
from factorline_training.specs import ListExamples, ModelSpec, Schedule

FOLD_COUNT = 2
HIDDEN_UNIT_COUNT = 32
BATCH_SIZE = 64
LEARNING_RATE = 0.02
MAX_STEP_COUNT = 400
MAX_EPOCHS = 30
_STATISTICS_LIST_COUNT = 2000


@dataclass(frozen=True)
class CandidateLists:
    """Lists of one length, each with at least one true candidate."""

    features: FloatArray
    """Lists by candidates by features, in float32."""
    targets: FloatArray
    """Lists by candidates: a true candidate's weight in the loss, or 0."""
    is_padding: BoolArray
    folds: IntArray
    """Each list's fold. Lists that are not independent, such as one user's, belong in one fold."""


def fit_fold_networks(clients: Sequence[TrainerClient], lists: CandidateLists, seed: int) -> list[RerankerNetwork]:
    """Return, for each fold, a network that was fitted to the other fold's lists. Each of `clients` fits a share."""
    sample = slice(None, None, 1 + len(lists.folds) // _STATISTICS_LIST_COUNT)
    features = lists.features[sample][~lists.is_padding[sample]]
    statistics = (features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64))
    means, deviations = (values.astype(np.float32) for values in statistics)
    feature_range = (features.min(axis=0), features.max(axis=0))
    pending_networks = []
    for fold, client in zip(range(FOLD_COUNT), cycle(clients)):
        rows = (lists.folds != fold).nonzero()[0]
        arrays = (lists.features[rows], lists.targets[rows], lists.is_padding[rows])
        client.submit_request(SetExamples(ListExamples(*arrays, means, deviations, *feature_range), len(clients)))
        spec = _create_spec(len(rows), seed + fold)
        client.submit_request(CreateTrainer(spec))
        for epoch_index in range(spec.schedule.epochs):
            client.submit_request(RunEpoch(epoch_index))
        pending_networks.append(client.submit_request(ExportReranker()))
    return [pending.wait_for_result() for pending in pending_networks]


def _create_spec(list_count: int, seed: int) -> ModelSpec:
    """The network is too small to gain from a GPU."""
    epochs = min(math.ceil(MAX_STEP_COUNT * BATCH_SIZE / list_count), MAX_EPOCHS)
    return ModelSpec(
        query_groups=[],
        dimensions=HIDDEN_UNIT_COUNT,
        interaction="neural",
        rows=np.arange(list_count),
        validation_rows=np.arange(0),
        schedule=Schedule(epochs, BATCH_SIZE, LEARNING_RATE),
        seed=seed,
        device="cpu",
    )
