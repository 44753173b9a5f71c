"""Fit the recommender's second stage on the validation period, and keep it only if it beats the first stage there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from factorline.arrays import EMPTY_INDICES, BoolArray, FloatArray, IntArray, search_sorted
from factorline.fork_pool import map_in_forks
from factorline.scoring.event_sequences import EventSequences
from factorline.scoring.reranker_network import RerankerNetwork
from factorline.settings import Settings
from factorline.tasks.recommend.query import UserQuery
from factorline.tasks.recommend.report import RerankerReport
from factorline.tasks.recommend.reranker import CANDIDATE_COUNT, ItemReranker
from factorline.tasks.recommend.retriever import ItemQueries, create_item_pipeline
from factorline.tasks.recommend.scorer import ItemScorer, RerankerParameters
from factorline_training.context import TrainingContext
from factorline_training.coordination.coordinator import TrainingCoordinator
from factorline_training.coordination.reranking import FOLD_COUNT, CandidateLists, fit_fold_networks
from factorline_training.evaluation import metrics
from factorline_training.evaluation.comparison import estimate_difference
from factorline_training.evaluation.split import hash_ids
from factorline_training.tasks.recommend.replay_periods import ReplayPeriod
from factorline_training.tasks.recommend.reranker_queries import MAX_SESSION_QUERIES_PER_USER, QueryReplay
from factorline_training.tasks.recommend.split import MIN_VALIDATION_USERS

MAX_LIST_COUNT = 12_000
_MIN_LIST_BUDGET = 3000
"""Up to this many lists, both halves of the validation period are replayed in full."""
_SUFFICIENT_USER_COUNT = 3500
"""Of users with a true item among their candidates. More hardly improve so small a network."""
_USER_BATCH_SIZE = 64
_MIN_REPEAT_SHARE = 0.01
"""The share of repeats among the period's events from which the network scores a user's own items."""
_METRIC_DEPTH = 10


class RankedList(NamedTuple):
    """The candidates of one query that the network scores, best first by the first stage."""

    user: int
    is_stored: bool
    includes_seen: bool
    features: FloatArray
    retrieval_scores: FloatArray
    hits: BoolArray
    true_count: int
    cold_scores: FloatArray
    """The first-stage scores of the cold candidates, which are not in the other arrays."""


@dataclass(frozen=True)
class CrossFittedReranker(ItemReranker):
    """Scores each validation user with the network that has not learned from their fold of lists."""

    networks: Sequence[RerankerNetwork]
    user_folds: IntArray

    def get_network(self, query: UserQuery) -> RerankerNetwork:
        return self.networks[self.user_folds[query.user_profile.user]]


class RerankerFit(NamedTuple):
    report: RerankerReport | None = None
    """None if there is too little to learn from."""
    parameters: RerankerParameters | None = None
    validation_reranker: CrossFittedReranker | None = None
    """These two are None if the second stage is dropped."""


def fit_reranker(
    scorer: ItemScorer, periods: Sequence[ReplayPeriod], context: TrainingContext, coordinator: TrainingCoordinator
) -> RerankerFit:
    """`scorer` is the validation model's. Only the lists of the last of `periods` judge the second stage.

    Two `periods` are the two folds, so the judging network has learned from the earlier one alone. If there is one,
    its users are divided into folds.
    """
    settings = context.settings
    user_keys = hash_ids(periods[0].dataset.users.ids)
    period_lists, models_repeats = collect_lists(scorer, periods, user_keys, settings)
    if len(periods) == FOLD_COUNT:
        folds_by_period = [np.full(len(user_keys), fold) for fold in range(FOLD_COUNT)]
    else:
        folds_by_period = [(user_keys * 2**20).astype(np.int64) % FOLD_COUNT]
    trainable_lists = []
    folds = []
    users_by_fold: list[set[int]] = [set() for _ in range(FOLD_COUNT)]
    for lists, user_folds in zip(period_lists, folds_by_period, strict=True):
        for ranked in lists:
            if ranked.hits.any():
                trainable_lists.append(ranked)
                folds.append(user_folds[ranked.user])
                users_by_fold[folds[-1]].add(ranked.user)
    if min(map(len, users_by_fold)) < MIN_VALIDATION_USERS:
        return RerankerFit()
    stacked_lists = stack_lists(trainable_lists, np.array(folds))
    networks = fit_fold_networks(coordinator.get_idle_clients(), stacked_lists, settings.seed)
    lists = period_lists[-1]
    user_folds = folds_by_period[-1]
    scores = [networks[user_folds[ranked.user]].compute_scores(ranked.features) for ranked in lists]
    report = compare_stages(lists, scores)
    context.progress.report_notice(
        f"The second stage is {'kept' if report['kept'] else 'dropped'}: on {report['queries']:,} replayed queries, "
        f"nDCG@10 is {report['ndcg@10']:.3f} with it and {report['first_stage_ndcg@10']:.3f} without."
    )
    if not report["kept"]:
        return RerankerFit(report)
    warm_offset, cold_offset = _compute_offsets(lists, scores)
    parameters = RerankerParameters(
        **vars(RerankerNetwork.from_ensemble(networks)),
        warm_offset=warm_offset,
        cold_offset=cold_offset,
        models_repeats=models_repeats,
    )
    return RerankerFit(report, parameters, CrossFittedReranker(parameters, networks, user_folds))


def collect_lists(
    scorer: ItemScorer, periods: Sequence[ReplayPeriod], user_keys: FloatArray, settings: Settings
) -> tuple[list[list[RankedList]], bool]:
    """Return the lists of each of `periods`, and whether there are enough repeats to learn from.

    The periods share about as many lists as the undivided validation period would give. Users are replayed in the
    order of `user_keys`.
    """
    dataset = periods[0].dataset
    warm_mask = scorer.weights.warm_mask
    all_events = _select_period_events(replace(periods[0], end_day=np.inf), warm_mask)
    if all_events is None:
        return [[] for _ in periods], False
    is_new_pair = dataset.held_out_mask & warm_mask[dataset.pairs.items] & (dataset.pairs.strengths > 0)
    repeat_count = len(all_events.items) - np.count_nonzero(is_new_pair)
    models_repeats = bool(repeat_count >= max(_MIN_REPEAT_SHARE * len(all_events.items), MIN_VALIDATION_USERS))
    list_budget = np.clip(_count_lists(all_events, models_repeats).sum(), _MIN_LIST_BUDGET, MAX_LIST_COUNT)

    period_lists = []
    for period in periods:
        lists: list[RankedList] = []
        period_lists.append(lists)
        period_events = _select_period_events(period, warm_mask)
        if period_events is None:
            continue
        list_counts = _count_lists(period_events, models_repeats)
        users = np.argsort(user_keys, kind="stable")
        users = users[list_counts[users] > 0]
        users = users[list_counts[users].cumsum() * len(periods) <= list_budget]
        replay = QueryReplay(period.interactions, period_events, settings.max_history, settings.seed)
        build_lists = partial(_build_lists, replace(scorer, signals=period.signals), replay, models_repeats)
        trainable_user_count = 0
        for batch_lists in map_in_forks(build_lists, np.array_split(users, 1 + len(users) // _USER_BATCH_SIZE)):
            lists += batch_lists
            trainable_user_count += len({ranked.user for ranked in batch_lists if ranked.hits.any()})
            if trainable_user_count * len(periods) >= _SUFFICIENT_USER_COUNT:
                break
    return period_lists, models_repeats


def _select_period_events(period: ReplayPeriod, warm_mask: BoolArray) -> EventSequences | None:
    """Return the events of `period` on the items of `warm_mask`, or None if there are none."""
    events = period.dataset.events
    is_in_period = (events.days >= period.dataset.start_days[events.users]) & (events.days < period.end_day)
    events = events.select_events(is_in_period & warm_mask[events.items] & (events.weights > 0))
    if not len(events.users):
        return None
    pairs = events.to_pairs()
    return events.to_sequences(pairs.to_matrix(pairs.strengths), 0.0, period.signals.sequences.time_scale)


def _count_lists(period_events: EventSequences, models_repeats: bool) -> IntArray:
    """Return the most lists that each user's `period_events` can give."""
    return np.minimum(np.diff(period_events.indptr), 1 + MAX_SESSION_QUERIES_PER_USER) * (1 + models_repeats)


def _build_lists(scorer: ItemScorer, replay: QueryReplay, models_repeats: bool, users: IntArray) -> list[RankedList]:
    """Each query of `users` gives a list without its seen items and, if `models_repeats`, one with them."""
    searches = []
    for user in users.tolist():
        for replayed in replay.generate_queries(user):
            query = UserQuery(scorer, replayed.profile)
            new_items = replayed.true_items[~search_sorted(replayed.seen_items, replayed.true_items)[1]]
            if len(new_items):
                searches.append((query, replayed.seen_items, new_items, replayed.is_stored))
            if models_repeats:
                searches.append((query, EMPTY_INDICES, replayed.true_items, replayed.is_stored))
    pipeline = create_item_pipeline(scorer)
    queries = ItemQueries([search[0] for search in searches], [search[1] for search in searches])
    candidates = pipeline.retriever.retrieve_candidates(queries, CANDIDATE_COUNT, pipeline.overlay)
    lists = []
    for row, (query, excluded, true_items, is_stored) in enumerate(searches):
        is_candidate = candidates.indices[row] >= 0
        items = candidates.indices[row][is_candidate]
        scores = candidates.scores[row][is_candidate]
        is_warm = scorer.weights.warm_mask[items]
        if query.signals and is_warm.any():
            ranked = RankedList(
                user=query.user_profile.user,
                is_stored=is_stored,
                includes_seen=not len(excluded),
                features=query.compute_pair_features(items[is_warm], scores[is_warm]),
                retrieval_scores=scores[is_warm],
                hits=search_sorted(true_items, items[is_warm])[1],
                true_count=len(true_items),
                cold_scores=scores[~is_warm],
            )
            lists.append(ranked)
    return lists


def stack_lists(lists: Sequence[RankedList], folds: IntArray) -> CandidateLists:
    """A hit weighs what it adds to nDCG at rank 1. A stored query weighs as much as a user's session queries."""
    lengths = np.array([len(ranked.hits) for ranked in lists])
    is_padding = np.arange(lengths.max()) >= lengths[:, None]
    features = np.zeros((*is_padding.shape, lists[0].features.shape[1]), dtype=np.float32)
    targets = np.zeros(is_padding.shape, dtype=np.float32)
    for row, ranked in enumerate(lists):
        features[row, : lengths[row]] = ranked.features
        targets[row, : lengths[row]] = ranked.hits
    true_counts = np.array([ranked.true_count for ranked in lists])
    targets *= metrics.compute_ndcg(np.ones((len(lists), 1), dtype=bool), true_counts, _METRIC_DEPTH)[:, None]
    targets[[ranked.is_stored for ranked in lists]] *= MAX_SESSION_QUERIES_PER_USER
    return CandidateLists(features, targets, is_padding, folds)


def compute_list_ndcg(lists: Sequence[RankedList], scores: Sequence[FloatArray]) -> FloatArray:
    hits = np.zeros((len(lists), _METRIC_DEPTH), dtype=bool)
    for row, (ranked, list_scores) in enumerate(zip(lists, scores, strict=True)):
        best = np.argsort(-list_scores, kind="stable")[:_METRIC_DEPTH]
        hits[row, : len(best)] = ranked.hits[best]
    return metrics.compute_ndcg(hits, np.array([ranked.true_count for ranked in lists]), _METRIC_DEPTH)


def compare_stages(lists: Sequence[RankedList], scores: Sequence[FloatArray]) -> RerankerReport:
    """The second stage must be significantly better over all lists, and not significantly worse for stored users."""
    first_ndcgs = compute_list_ndcg(lists, [ranked.retrieval_scores for ranked in lists])
    second_ndcgs = compute_list_ndcg(lists, scores)
    user_indices = np.unique([ranked.user for ranked in lists], return_inverse=True)[1]
    user_gains = np.bincount(user_indices, second_ndcgs - first_ndcgs).astype(np.float64)
    is_better = estimate_difference(user_gains, 0.0).is_above()
    is_default = np.array([ranked.is_stored and not ranked.includes_seen for ranked in lists])
    is_worse = estimate_difference(first_ndcgs[is_default], second_ndcgs[is_default]).is_above()
    return {
        "kept": is_better and not is_worse,
        "queries": len(lists),
        "ndcg@10": float(second_ndcgs.mean()),
        "first_stage_ndcg@10": float(first_ndcgs.mean()),
    }


def _compute_offsets(lists: Sequence[RankedList], scores: Sequence[FloatArray]) -> tuple[float, float]:
    """Return what moves a warm item's first-stage score to the network's scale, and what moves a cold item's.

    The first aligns the typical tenth best scores of both stages. The second is lowered from there until cold items
    reach the top ten no more often than in the first stage.
    """
    shifts = []
    cold_margins: list[FloatArray] = [np.zeros(0)]
    cold_slot_count = 0
    for ranked, list_scores in zip(lists, scores, strict=True):
        if not ranked.includes_seen:
            rank = min(_METRIC_DEPTH, len(list_scores))
            first_cutoff = ranked.retrieval_scores[rank - 1]
            second_cutoff = np.sort(list_scores)[-rank]
            shifts.append(second_cutoff - first_cutoff)
            cold_margins.append(second_cutoff - ranked.cold_scores)
            cold_slot_count += int(np.count_nonzero(ranked.cold_scores > first_cutoff))
    warm_offset = float(np.median(shifts)) if shifts else 0.0
    margins = np.append(np.sort(np.concatenate(cold_margins)), np.inf)
    return warm_offset, min(warm_offset, float(margins[cold_slot_count]))
