"""Fit a recommender: train the first stage and tune its weights, train the second, evaluate, and write the version."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.stored_keys import to_stored
from factorline.retrieval.index import VectorIndex
from factorline.scoring.csr import CsrMatrix
from factorline.scoring.user_knn import UserKnn
from factorline.tasks.recommend.entities import EMPTY_PROFILE_BIAS, EntityIds
from factorline.tasks.recommend.report import IndexReport
from factorline.tasks.recommend.retriever import create_item_pipeline
from factorline.tasks.recommend.scorer import ItemScorer
from factorline_training.context import TrainingContext
from factorline_training.coordination.coordinator import coordinate_training
from factorline_training.presets import RECOMMENDING, choose_preset
from factorline_training.sparse import mask_columns
from factorline_training.tasks.base import Candidate
from factorline_training.tasks.recommend import data_checks
from factorline_training.tasks.recommend.approximate_index import add_approximate_index
from factorline_training.tasks.recommend.assemble import ScorerBuilder, TunedWeights, compute_user_vectors
from factorline_training.tasks.recommend.dataset import RecommendDataset
from factorline_training.tasks.recommend.defaults import build_training_spec
from factorline_training.tasks.recommend.half_lives import choose_half_lives
from factorline_training.tasks.recommend.interactions import HalfLives, InteractionData
from factorline_training.tasks.recommend.item_embeddings import drop_unused_embeddings, fit_item_embeddings
from factorline_training.tasks.recommend.pairs import InteractionPairs
from factorline_training.tasks.recommend.replay_periods import (
    build_final_signals,
    build_replay_periods,
    build_sequences,
)
from factorline_training.tasks.recommend.reranking import RerankerFit, fit_reranker
from factorline_training.tasks.recommend.similarity import fit_similarity
from factorline_training.tasks.recommend.tuning import tune_weights
from factorline_training.tasks.recommend.validation import evaluate_validation_model

_VALIDATION_INDEX_QUERY_COUNT = 200
_INDEX_QUERY_COUNT = 1000
_FIRST_STAGE_TUNING_USER_COUNT = 1500
"""The weights of the first stage need less precision if a second one is fitted."""


def fit_candidate(dataset: RecommendDataset, context: TrainingContext, version: VersionDirectory) -> Candidate:
    """Fit a validation model without the held-out pairs, to tune and to measure, and a final model on all pairs."""
    settings = context.settings
    progress = context.progress
    uses_signals = not choose_preset(settings, RECOMMENDING).first_groups_only
    if not uses_signals:
        dataset = _remove_attribute_features(dataset)
    fit_item_similarity = fit_similarity if uses_signals else _create_empty_similarity
    pairs = dataset.pairs
    item_features = dataset.items.features
    progress.report_notice(
        f"Task recommend: {len(pairs.users):,} pairs of {pairs.shape[0]:,} users and {pairs.shape[1]:,} items."
    )

    def build_interactions(split_pairs: InteractionPairs, half_lives: HalfLives) -> InteractionData:
        return InteractionData.from_pairs(split_pairs, dataset.users.features, half_lives, settings.max_history)

    # Two fitting processes and the similarity model share the cores, so more threads would only wait for each other.
    with (
        coordinate_training(context.trainer, True, progress) as coordinator,
        threadpool_limits(1, "blas"),
        ThreadPoolExecutor(1) as executor,
    ):
        training_pairs = dataset.training_pairs
        held_out_pairs = pairs.select_pairs(dataset.held_out_mask & (pairs.strengths > 0))
        truth = held_out_pairs.to_matrix(np.ones(len(held_out_pairs.users)))
        half_lives = HalfLives()
        training_data = build_interactions(training_pairs, half_lives)
        validation_similarity = executor.submit(fit_item_similarity, training_data.history_weights)
        if dataset.has_times:
            similarity = validation_similarity
            if not uses_signals:  # The search for half-lives ranks by the similarity, whatever the model.
                similarity = executor.submit(fit_similarity, training_data.history_weights)
            half_lives = _resolve_half_lives(dataset, training_pairs, truth, similarity, context)
            training_data = build_interactions(training_pairs, half_lives)
            training_data = replace(training_data, sequences=build_sequences(dataset, training_data, is_final=False))
        replay_periods = None
        if uses_signals and dataset.holds_out_latest and training_data.sequences:
            replay_periods = executor.submit(build_replay_periods, dataset, training_data, settings.max_history)
        all_data = build_interactions(pairs, half_lives)
        known_truth = mask_columns(truth, training_data.item_counts > 0)
        cold_truth = mask_columns(truth, training_data.item_counts == 0)

        validation_spec, validation_examples = build_training_spec(dataset, training_data, known_truth, settings)
        final_spec, final_examples = build_training_spec(dataset, all_data, csr_array(truth.shape), settings)
        text_embeddings = None
        if settings.preset == "accurate":  # It comes first, since under torchrun it uses the same fitting process.
            text_embeddings = fit_item_embeddings(dataset.texts, training_data, context, version)
        coordinator.start_training(validation_spec, final_spec, (validation_examples, final_examples))
        validation_model = coordinator.fit_validation_model()
        # This takes the core that the validation model no longer uses.
        final_similarity = executor.submit(fit_item_similarity, all_data.history_weights)

        progress.report_stage(0.85, "Weighing the terms, and measuring")
        builder = ScorerBuilder(validation_model, training_data, validation_similarity.result(), item_features)
        scorer = builder.build_scorer(TunedWeights(), text_embeddings)
        index_users = dataset.validation_users[:_VALIDATION_INDEX_QUERY_COUNT]
        index_queries = compute_user_vectors(scorer, training_data, dataset, index_users)
        add_approximate_index(scorer.index, index_queries * validation_model.temperature)
        cold_share = float(dataset.new_item_mask[held_out_pairs.items].mean()) if len(held_out_pairs.items) else 0.0
        tuning_users = dataset.validation_users[: _FIRST_STAGE_TUNING_USER_COUNT if replay_periods else None]
        tuned = tune_weights(scorer, training_data, known_truth, cold_truth, tuning_users, cold_share)
        if not uses_signals:
            tuned = replace(tuned, similarity_weight=0.0, known_content_weight=0.0, cold_content_weight=0.0)
        if text_embeddings:
            text_embeddings = drop_unused_embeddings(text_embeddings, tuned, version, progress)
        scorer = builder.build_scorer(tuned, text_embeddings)
        reranking = RerankerFit()
        report_dataset = dataset
        if replay_periods:
            progress.report_stage(0.88, "Learning the second stage")
            final_similarity.result()  # The second stage forks, so no thread may be working.
            reranking = fit_reranker(scorer, replay_periods.result(), context, coordinator)
            if reranking.parameters:  # The report, its baselines and the gate use the period that judged the stage.
                period = replay_periods.result()[-1]
                report_dataset = period.dataset
                training_data = period.interactions
                weights = replace(scorer.weights, popularity=training_data.compute_popularity())
                scorer = replace(scorer, weights=weights, signals=period.signals)
                del period
        final_signals = executor.submit(build_final_signals, dataset, all_data) if reranking.parameters else None
        pipeline = replace(create_item_pipeline(scorer), reranker=reranking.validation_reranker)
        report, ranking_set, baseline_rejection = evaluate_validation_model(
            pipeline, scorer, training_data, report_dataset, context, version
        )
        del scorer, pipeline, builder, validation_model, replay_periods, report_dataset  # For the final model's memory.
        final_model = coordinator.get_final_model()

    validation_sets = [ranking_set]
    if dataset.ratings:
        from factorline_training.tasks.recommend.rating_head import fit_ratings  # It loads numba.

        progress.report_stage(0.95, "Learning the ratings")
        report["rating"], ratings_set = fit_ratings(dataset, dataset.ratings, context, version)
        validation_sets.append(ratings_set)
    report["training"] = {
        "users": pairs.shape[0],
        "items": pairs.shape[1],
        "cold_items": int(np.count_nonzero(all_data.item_counts == 0)),
        "pairs": len(pairs.users),
        "has_times": dataset.has_times,
        "dimensions": final_spec.dimensions,
        "device": final_model.device,
        "epochs": len(coordinator.epochs),
        "validation_losses": coordinator.validation_losses,
        "half_life_days": {key: days if np.isfinite(days) else None for key, days in to_stored(half_lives).items()},
        "weights": to_stored(tuned),
    }
    if reranking.report:
        report["training"]["reranker"] = reranking.report
    if final_model.pair_weights is not None:
        report["training"]["group_weights"] = final_model.list_pair_weights(final_spec)

    def write_model() -> None:
        final_builder = ScorerBuilder(final_model, all_data, final_similarity.result(), item_features)
        final_scorer = final_builder.build_scorer(tuned, text_embeddings)
        del final_builder
        if final_signals:
            final_scorer = replace(final_scorer, signals=final_signals.result(), reranker=reranking.parameters)
        report["index"] = _write_components(final_scorer, all_data, dataset, version)

    rejection = data_checks.check_data(dataset, context) or baseline_rejection
    return Candidate(report, validation_sets, rejection, write_model)


def _remove_attribute_features(dataset: RecommendDataset) -> RecommendDataset:
    """Return `dataset` as matrix factorization sees it. The attributes still serve filters and names."""
    users = replace(dataset.users, features=csr_array(dataset.users.features.shape, dtype=np.float32))
    items = replace(dataset.items, features=csr_array(dataset.items.features.shape, dtype=np.float32))
    return replace(dataset, users=users, items=items)


def _create_empty_similarity(history_weights: csr_array) -> CsrMatrix | UserKnn:
    item_count = history_weights.shape[1]
    return CsrMatrix.from_scipy(csr_array((item_count, item_count), dtype=np.float32))


def _resolve_half_lives(
    dataset: RecommendDataset,
    training_pairs: InteractionPairs,
    truth: csr_array,
    similarity: Future[CsrMatrix | UserKnn],
    context: TrainingContext,
) -> HalfLives:
    """Return the half-lives of the settings, or choose them on the validation users. Report them as a notice."""
    days = context.settings.half_life_days
    if days:
        half_lives = HalfLives(days, days)
    else:
        half_lives = choose_half_lives(training_pairs, truth, dataset.validation_users, similarity.result())
    description = ", ".join(f"{key} {value:.3g}" for key, value in to_stored(half_lives).items())
    context.progress.report_notice(f"Half-life in days: {description}.")
    return half_lives


def _write_components(
    scorer: ItemScorer, interactions: InteractionData, dataset: RecommendDataset, version: VersionDirectory
) -> IndexReport:
    user_vectors = compute_user_vectors(scorer, interactions, dataset, np.arange(len(dataset.users.ids)))
    has_profile = np.vecdot(user_vectors, user_vectors) > 0
    index_users = np.random.default_rng(0).permutation(has_profile.nonzero()[0])[:_INDEX_QUERY_COUNT]
    index_report = add_approximate_index(scorer.index, user_vectors[index_users] * scorer.weights.temperature)
    scorer.save(version)
    user_biases = np.where(has_profile, 0, EMPTY_PROFILE_BIAS).astype(np.float32)
    VectorIndex.from_vectors(user_vectors, user_biases).save(version, "users")
    version.write_component("ids", EntityIds(dataset.users.ids, dataset.items.ids))
    version.write_component("histories", interactions.histories)
    version.write_component("user-features", interactions.user_features)
    dataset.users.attributes.save(version, "user-attributes")
    dataset.items.attributes.save(version, "item-attributes")
    version.write_component("item-names", dataset.names)
    version.write_component("filters", dataset.filters)
    return index_report
