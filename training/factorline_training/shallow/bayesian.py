"""The FM by Gibbs sampling, after libFM's MCMC solver. It samples its own regularization, so nothing needs tuning."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event
from typing import TypeVar

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr, ndtri

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline_training.shallow.cooccurrence import build_cooccurrence_priors
from factorline_training.shallow.data import (
    ProgressCallback,
    ShallowFit,
    TrainingRows,
    limit_blas_threads,
    standardize_rows,
    validate_rank,
)
from factorline_training.shallow.posterior import PosteriorEnsemble, PosteriorMean
from factorline_training.shallow.prior import WARM_UP_SWEEPS, GroupPrior
from factorline_training.shallow.sweep import DEFAULT_RANK, FeatureSweeper, compute_factor_scale, initialize_weights

BURN_IN = 10
MAX_SWEEP_COUNT = 140
OVER_RELAXATION = 0.8
"""Adler's over-relaxation: a sample lies beyond its conditional mean, so the errors of successive samples cancel."""
MAX_ENSEMBLE_WEIGHTS = 1 << 23
"""The approximate limit on the number of weights in one chain's stored samples of a classifier."""

PosteriorT = TypeVar("PosteriorT", PosteriorMean, PosteriorEnsemble)


class GibbsChain:
    def __init__(
        self, rows: TrainingRows, groups: IntArray, id_groups: list[int], rank: int, random: np.random.Generator
    ) -> None:
        factor_scale = compute_factor_scale(rows, rank)
        self._groups = groups
        self._id_groups = id_groups
        self._width = rank + 1
        self._random = random
        self._sweep_count = 0
        self._prior = GroupPrior(groups, rank, factor_scale, random)
        bias = float(ndtri(rows.positive_rate)) if rows.binary else 0.0
        self._initialize_state(rows, bias, initialize_weights(rows, rank, factor_scale, random))

    def set_rows(self, rows: TrainingRows) -> None:
        """Continue from the current weights on `rows`."""
        previous = self._sweeper
        self._initialize_state(rows, previous.bias, previous.weights)
        self._sweeper.means = previous.means

    def _initialize_state(self, rows: TrainingRows, bias: float, weights: FloatArray) -> None:
        self._rows = rows
        self._sweeper = FeatureSweeper(rows, self._groups, bias, weights)
        self._observed_features = rows.squared_column_norms.nonzero()[0]
        self._prior.set_observed_features(self._observed_features)
        self._cooccurrence_priors = build_cooccurrence_priors(rows.x, self._groups, self._id_groups, self._random)

    def create_mean(self) -> PosteriorMean:
        max_rank = max(64, 2 * self._width)
        return PosteriorMean(self._rows.squared_column_norms, max_rank, "probit" if self._rows.binary else "identity")

    def create_ensemble(self) -> PosteriorEnsemble:
        return PosteriorEnsemble(int(np.clip(MAX_ENSEMBLE_WEIGHTS // max(1, self._sweeper.weights.size), 8, 32)))

    def collect_samples(
        self, posterior: PosteriorT, sweep_count: int, burn_in: int, after_sweep: Callable[[], None]
    ) -> PosteriorT:
        """Run `sweep_count` sweeps, add all but the first `burn_in` samples to `posterior`, and return it."""
        weights = self._sweeper.weights
        for sweep_index in range(sweep_count):
            self._run_sweep()
            if sweep_index >= burn_in:
                posterior.add_sample(self._sweeper.bias, weights[:, 0], weights[:, 1 : self._width])
            after_sweep()
        return posterior

    def _run_sweep(self) -> None:
        random = self._random
        sweeper = self._sweeper
        width = self._width
        y = self._rows.y
        if self._rows.binary:
            targets = sample_latent_targets(sweeper.scores, y, random)
            precision = 1.0
        else:
            targets = y
            precision = random.gamma((1 + len(y)) / 2, 2 / (1 + np.square(y - sweeper.scores).sum()))
        is_warmed_up = self._sweep_count >= WARM_UP_SWEEPS
        penalty = self._prior.sample_precisions(sweeper.weights - sweeper.means, is_warmed_up)
        for prior in self._cooccurrence_priors:
            weights = sweeper.weights[prior.features, :width]
            group_precision = penalty[prior.group, :width, :width]
            sweeper.means[prior.features, :width] = prior.sample_means(weights, group_precision, is_warmed_up, random)
        # The first steps are large enough without over-relaxation.
        over_relaxation = OVER_RELAXATION if self._sweep_count >= 2 else 0.0
        noise = np.zeros_like(sweeper.weights)  # A feature without rows stays at its prior's mean.
        noise_shape = (len(self._observed_features), width)
        noise[self._observed_features, :width] = random.standard_normal(noise_shape, dtype=np.float32)
        noise *= (1 - over_relaxation**2) ** 0.5
        row_weights = np.array([precision**0.5], dtype=np.float32)
        sweeper.sweep_features(targets, row_weights, penalty, noise, random.standard_normal(), 1 + over_relaxation)
        self._sweep_count += 1


def sample_latent_targets(scores: FloatArray, y: FloatArray, random: np.random.Generator) -> FloatArray:
    """Sample the probit model's latent variables: unit Gaussians around `scores`, truncated to the sign of `y`."""
    signs = 2 * y - 1
    margins = (signs * scores).clip(-30)
    return signs * (margins - ndtri(ndtr(margins) * random.uniform(1e-12, 1, len(y))))


def fit_bayesian(
    x: csr_array,
    y: FloatArray,
    *,
    groups: IntArray,
    binary: bool,
    validation: BoolArray,
    seed: int,
    rank: int | None = None,
    progress: ProgressCallback | None = None,
    ids: Sequence[int] = (),
    average_scores: bool = False,
    max_sweep_count: int = MAX_SWEEP_COUNT,
    validation_only: bool = False,
) -> ShallowFit:
    """Run two chains in parallel. One spends two thirds of its sweeps without the validation rows, and predicts them.

    Args:
        x: The features, one row for each example.
        y: Numbers, or 0 and 1 if `binary`.
        groups: The group index of each feature.
        binary: Whether to fit a probit classifier.
        validation: The mask of the validation rows.
        seed: Seeds both chains.
        rank: The number of factors.
        progress: Called with the completed fraction.
        ids: The groups that hold one id per row. Their priors also learn from which ids occur together.
        average_scores: For a classifier, average the samples before the link and not after it. The model then has one
            member and is much smaller, but its probabilities need calibration.
        max_sweep_count: The limit on each chain's sweeps, whose number otherwise follows from the size of `x`.
        validation_only: Stop once the validation rows are predicted, and return the model that predicted them. The
            predictions are the same, at a third of the cost.
    """
    rows, scaling = standardize_rows(x, y, groups, binary, validation)
    factor_count = validate_rank(rank, DEFAULT_RANK)
    # With more data, samples vary less. Ids converge last: only their entries count, and twice, for the co-occurrences.
    entry_count = 2 * len(y) * len(ids) if len(ids) > 1 else rows.x.nnz
    sweep_count = min(max(int(120 * (2e5 / max(1, entry_count)) ** 0.5), 40), max_sweep_count)
    first_random, second_random = np.random.default_rng(seed).spawn(2)
    fractions = iter(np.arange(1, sweep_count + 1) / sweep_count)
    cancelled = Event()

    def report_sweep() -> None:
        if progress:
            progress(float(next(fractions)))

    def check_cancelled() -> None:
        if cancelled.is_set():
            raise CancelledError

    def run_chains(create_posterior: Callable[[GibbsChain], PosteriorT]) -> ShallowFit:
        def run_second_chain() -> PosteriorT:
            chain = GibbsChain(rows, groups, list(ids), factor_count, second_random)
            return chain.collect_samples(create_posterior(chain), sweep_count, BURN_IN, check_cancelled)

        with limit_blas_threads(), ThreadPoolExecutor(1) as pool, ExitStack() as cleanup:
            cleanup.callback(cancelled.set)  # After Ctrl-C or an error, the pool would wait for the second chain.
            second_posterior = None if validation_only else pool.submit(run_second_chain)
            chain = GibbsChain(rows.select_rows(~validation), groups, list(ids), factor_count, first_random)
            final_sweep_count = sweep_count // 3 if validation.any() else 0
            posterior = create_posterior(chain)
            chain.collect_samples(posterior, sweep_count - final_sweep_count, BURN_IN, report_sweep)
            held_out: FloatArray = np.empty(0)
            if validation.any():
                validation_model = posterior.export_quadratic(scaling)
                held_out = validation_model.predict(x[validation])
                if validation_only:
                    return ShallowFit(validation_model, held_out, {"rank": factor_count})
                chain.set_rows(rows)
                posterior = create_posterior(chain)
                chain.collect_samples(posterior, final_sweep_count, 1, report_sweep)
            if second_posterior:
                posterior.merge_samples(second_posterior.result())
            details = {"rank": factor_count, "chains": 2, "sweeps": sweep_count}
            return ShallowFit(posterior.export_quadratic(scaling), held_out, details)

    if binary and not average_scores:
        return run_chains(GibbsChain.create_ensemble)
    return run_chains(GibbsChain.create_mean)
