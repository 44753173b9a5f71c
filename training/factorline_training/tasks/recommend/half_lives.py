"""Choose the half-lives of old events, by how well they predict the latest ones."""

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import IntArray
from factorline.scoring.csr import CsrMatrix
from factorline.scoring.user_knn import UserKnn
from factorline_training.evaluation import metrics
from factorline_training.tasks.recommend.interactions import HalfLives
from factorline_training.tasks.recommend.pairs import InteractionPairs
from factorline_training.tasks.recommend.shortlists import TUNING_DEPTH, select_top_unseen
from factorline_training.tasks.recommend.split import MIN_VALIDATION_USERS

_MAX_USER_COUNT = 500


def choose_half_lives(
    training_pairs: InteractionPairs, truth: csr_array, validation_users: IntArray, similarity: CsrMatrix | UserKnn
) -> HalfLives:
    """Choose each among a few fractions of the log's duration, with models of `truth` that need no further fitting."""
    duration = float(training_pairs.last_days.max() - training_pairs.first_days.min())
    if len(validation_users) < MIN_VALIDATION_USERS or not duration:
        return HalfLives()
    half_lives = [np.inf, *(duration / 3**exponent for exponent in range(1, 6))]
    item_count = training_pairs.shape[1]
    warm_mask = np.bincount(training_pairs.items, minlength=item_count) > 0
    held_out_counts = np.bincount(truth.indices, minlength=item_count) * warm_mask

    def compute_log_likelihood(half_life: float) -> float:
        totals = np.bincount(training_pairs.items, training_pairs.compute_trend_weights(half_life), item_count)
        totals += totals.mean() / 10
        return float(held_out_counts @ np.log(totals / totals.sum()))

    users = validation_users[:_MAX_USER_COUNT]
    user_pairs = training_pairs.select_pairs(np.isin(training_pairs.users, users))
    user_truth = truth[users]

    def compute_ndcg(half_life: float) -> float:
        histories = CsrMatrix.from_scipy(user_pairs.to_matrix(user_pairs.compute_history_weights(half_life)))
        ranked = np.full((len(users), TUNING_DEPTH), -1)
        for row, user in enumerate(users.tolist()):
            seen_items, weights = histories.get_row(user)
            best = select_top_unseen(*similarity.sum_rows(seen_items, weights), seen_items, TUNING_DEPTH)
            ranked[row, : len(best)] = best
        hits = metrics.find_hits(user_truth, ranked)
        return float(metrics.compute_ndcg(hits, np.diff(user_truth.indptr), TUNING_DEPTH).mean())

    return HalfLives(max(half_lives, key=compute_ndcg), max(half_lives, key=compute_log_likelihood))
