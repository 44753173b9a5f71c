"""The gate's comparisons on one validation set: with the baseline, the active version and the reference set."""

import math

import numpy as np

from factorline.arrays import BoolArray, FloatArray
from factorline.scored_rows import ScoredRows
from factorline_training.evaluation.comparison import CONFIDENCE, Estimate, clip_extremes, estimate_difference, is_below
from factorline_training.evaluation.reference import score_reference
from factorline_training.evaluation.validation_set import ValidationSet, hash_rows

MIN_ROWS = 20
"""Fewer rows than this do not support a comparison between two models."""
_MIN_ROWS_WITHOUT_MARGIN = 150
"""From this many rows on, a candidate must beat the baseline even if the active version was not shown to."""
_RETAINED_MARGIN = 0.5
_NOISE_MARGIN = 0.25
"""Changed rows look random if the candidate has less than this share of the earlier margin on them."""
_NOISE_THRESHOLD_SCALE = 0.4
"""The share of the tolerance and of the confidence that remains for a candidate whose added rows look random."""
_UNPAIRED_MARGIN_LOSS = 0.15
_ADVICE = "correct or withdraw the latest files and feedback, or promote this version if the change is intended"


class QualityChecks:
    """Each `check_*` method returns a rejection in one sentence, or None."""

    def __init__(
        self,
        validation: ValidationSet,
        active_rows: ScoredRows | None,
        reference_rows: ScoredRows | None,
        replaces_data: bool,
    ) -> None:
        """`active_rows` are the active version's own validation rows, and `reference_rows` its reference set."""
        self.validation = validation
        self.reference = None if reference_rows is None else score_reference(reference_rows, validation)
        self._metric = validation.metric
        self._rows = validation.rows
        self._active_rows = active_rows
        self._stored_reference_count = 0 if reference_rows is None else len(reference_rows)
        self._replaces_data = replaces_data
        self._margin = estimate_difference(self._rows.scores, self._rows.baseline_scores)
        self._baseline_name = next(iter(validation.baselines))

        self._comparable_mask: BoolArray = np.zeros(len(self._rows), dtype=bool)
        self._active_scores: FloatArray = np.zeros(len(self._rows))
        if validation.active:
            self._comparable_mask = validation.active.comparable_mask
            self._active_scores = validation.score_predictions(validation.active.predictions)

        # Added rows have new inputs. Changed rows are those, and rows whose truth was rewritten.
        self._added_mask: BoolArray = np.zeros(len(self._rows), dtype=bool)
        self._changed_mask: BoolArray = np.zeros(len(self._rows), dtype=bool)
        if active_rows is not None:
            self._changed_mask = ~np.isin(hash_rows(self._rows), hash_rows(active_rows))
            self._added_mask = ~np.isin(self._rows.keys, active_rows.keys)
            if validation.holds_out_pairs:  # A user's new events are new observations.
                self._added_mask = self._changed_mask

    def find_rejection(self) -> str | None:
        return (
            self.check_baseline()
            or self.check_rewritten_rows()
            or self.check_active()
            or self.check_added_rows()
            or self.check_reference()
            or self.check_continuity()
            or self.check_reported_margin()
        )

    def check_baseline(self) -> str | None:
        """Where the baseline is hard to beat, it is enough to retain most of the active version's narrow margin."""
        active_margin = self._estimate_active_margin()
        active_beats_baseline = active_margin is not None and active_margin.is_above()
        if not len(self._rows):
            if not (active_beats_baseline and self._replaces_data):
                return None
            return (
                f"Too few {self.validation.row_noun} to validate the new version, while the active one is known to "
                f"beat {self._baseline_name}; append the file instead of replacing the data, or promote this version."
            )
        if self._margin.is_above():
            return None
        if active_margin is not None and self._margin.mean > max(_RETAINED_MARGIN * active_margin.mean, 0):
            return None
        if not active_beats_baseline and len(self._rows) < _MIN_ROWS_WITHOUT_MARGIN:
            return None
        return f"Not clearly better than the baseline: {self._describe_baseline()}; {_ADVICE}."

    def check_rewritten_rows(self) -> str | None:
        """Corrections make rows easier to predict, so many that make them unpredictable are a mistake."""
        return self._describe_noise(self._changed_mask & ~self._added_mask, "The corrections look wrong")

    def check_added_rows(self) -> str | None:
        """Added rows that cannot be predicted are wrong or merely hard, so they must be shown to do no harm."""
        if not self.validation.holds_out_latest and not self._is_behind_reference(_NOISE_THRESHOLD_SCALE):
            return None
        return self._describe_noise(self._added_mask, "The new data looks wrong")

    def check_active(self) -> str | None:
        mask = self._comparable_mask
        if self.validation.active is None or np.count_nonzero(mask) < MIN_ROWS:
            return None
        tolerance = self._metric.compute_tolerance(self._active_scores[mask], self._rows.baseline_scores[mask])
        tolerance *= 1 + self.validation.active.refit_mask[mask].mean()
        if not estimate_difference(self._active_scores[mask], self._rows.scores[mask]).is_above(tolerance):
            return None
        return f"Worse than the active version: {self._describe_active()}; {_ADVICE}."

    def check_reference(self) -> str | None:
        if self.reference is None or not self._is_behind_reference():
            return None
        if self.has_drifted() or self._retains_skill(self.reference.rows):
            return None
        return (
            f"Worse than earlier versions: {self._metric.name} is "
            f"{self._metric.summarize_scores(self.reference.candidate_scores)} against "
            f"{self._metric.summarize_scores(self.reference.rows.scores)} on {len(self.reference.rows):,} reference "
            f"{self.validation.row_noun}, which keep their original answers; {_ADVICE}."
        )

    def check_continuity(self) -> str | None:
        """If the reference rows are gone and the active version fails on the new ones, the inputs mean something else.

        The candidate would then fail in the same way on the requests that the active version answers well.
        """
        if self.reference is None or 2 * len(self.reference.rows) >= self._stored_reference_count:
            return None
        if self.validation.active is None or self.validation.holds_out_latest or self._active_rows is None:
            return None
        mask = self._comparable_mask & self.validation.active.refit_mask
        if np.count_nonzero(mask) < MIN_ROWS or not self._has_broken_down(self._active_scores[mask]):
            return None
        return (
            f"The new data is unlike the earlier data: the active version's {self._metric.name} is "
            f"{self._metric.summarize_scores(self._active_scores[mask])} on {np.count_nonzero(mask):,} of its "
            f"{self.validation.row_noun}, against {self._metric.summarize_scores(self._active_rows.scores)} before; "
            "check its units, headers and ids, or promote this version if requests will change in the same way."
        )

    def check_reported_margin(self) -> str | None:
        """Without shared rows, the two versions' margins on their own rows still show a large loss."""
        reference_count = 0 if self.reference is None else len(self.reference.rows)
        if reference_count >= MIN_ROWS or np.count_nonzero(self._comparable_mask) >= MIN_ROWS:
            return None
        active_margin = self._estimate_active_margin()
        if active_margin is None or not active_margin.is_above() or len(self._rows) < MIN_ROWS:
            return None
        if not active_margin.subtract_estimate(self._margin).is_above(_UNPAIRED_MARGIN_LOSS * active_margin.mean):
            return None
        return (
            f"Worse than the active version: {self._describe_baseline()}, which is "
            f"{self._margin.mean / active_margin.mean:z.0%} of the margin in the active version's report; {_ADVICE}."
        )

    def has_drifted(self) -> bool:
        """Whether the candidate trails the reference set because the data has changed in a way that it has learned.

        It must beat the active version on the added rows, which rules out noise. Rows that a file has rewritten count
        too, unless the active version breaks down on them. On all changed rows the candidate must not break down, which
        rules out a change of unit, and must clearly beat the best constant, which rules out one answer for everything.
        """
        if self.reference is None or not self._is_behind_reference():
            return False
        mask = self._added_mask & self._comparable_mask
        revised_mask = self._changed_mask & ~self._added_mask & self._comparable_mask & ~self.validation.feedback_mask
        if not self._has_broken_down(self._active_scores[revised_mask]):
            mask |= revised_mask
        if not estimate_difference(self._rows.scores[mask], self._active_scores[mask]).is_above():
            return False
        changed = self._rows.select_rows(self._changed_mask)
        if self._has_broken_down(changed.scores):
            return False
        constant = self._metric.predict_constant(changed.truth, len(changed))
        constant_scores = self._metric.score_rows(changed.truth_indptr, changed.truth, constant)
        reference_margin = estimate_difference(self.reference.rows.scores, self.reference.rows.baseline_scores)
        return estimate_difference(changed.scores, constant_scores).mean > _RETAINED_MARGIN * reference_margin.mean

    def describe_pass(self) -> str:
        if not len(self._rows):
            return f"Passed unchecked: there are too few {self.validation.row_noun} to hold any out."
        if np.count_nonzero(self._comparable_mask) < MIN_ROWS:
            sentences = [f"{self._describe_baseline()}; too few of them can be compared with the active version."]
        else:
            sentences = [f"{self._describe_active()}."]
        if self.has_drifted():
            sentences.append("The data has drifted, so this version is the new reference.")
        for name, predictions in list(self.validation.baselines.items())[1:]:
            scores = self.validation.score_predictions(predictions)
            if estimate_difference(scores, self._rows.scores).is_above():
                sentences.append(
                    f"Simply {name} does better: {self._metric.summarize_scores(scores)} against "
                    f"{self._metric.summarize_scores(self._rows.scores)}."
                )
        return " ".join(sentences)

    def _retains_skill(self, reference: ScoredRows) -> bool:
        """Whether today's rows are predicted as well as the reference rows once were, relative to their baselines.

        Slow drift costs accuracy on old rows and keeps this skill, while wrong answers lower it. The reference set
        stays, so the losses that this allows cannot add up. Reference rows that feedback rewrote are left out.
        It is not drift if a file rewrote most rows so that the active version breaks down, as by swapping two classes.
        """
        revised_mask = self._changed_mask & ~self._added_mask & self._comparable_mask & ~self.validation.feedback_mask
        is_mostly_revised = 2 * np.count_nonzero(revised_mask) > np.count_nonzero(self._comparable_mask)
        if is_mostly_revised and self._has_broken_down(self._active_scores[revised_mask]):
            return False
        rewritten_mask = self.validation.feedback_mask & np.isin(self._rows.keys, reference.keys)
        mask = self._comparable_mask & ~rewritten_mask
        if np.count_nonzero(mask) < MIN_ROWS:
            return False

        def compute_shortfall(scores: FloatArray) -> float:
            return float(clip_extremes(self._metric.perfect_score - scores).mean())

        rows = self._rows.select_rows(mask)
        tolerance = self._metric.compute_tolerance(reference.scores, reference.baseline_scores)
        allowed_shortfall = compute_shortfall(reference.scores) + tolerance / 2
        return compute_shortfall(rows.scores) * compute_shortfall(
            reference.baseline_scores
        ) <= allowed_shortfall * compute_shortfall(rows.baseline_scores)

    def _has_broken_down(self, scores: FloatArray) -> bool:
        """Whether `scores` are far below what the active version reached on its own validation rows."""
        earlier = self._active_rows
        if earlier is None or len(earlier) < MIN_ROWS:
            return False
        return is_below(scores, self._metric.compute_floor(earlier.scores, earlier.baseline_scores))

    def _describe_noise(self, mask: BoolArray, heading: str) -> str | None:
        """A rejection if the candidate predicts the rows in `mask` like random ones, unlike the earlier data."""
        rows = self._rows.select_rows(mask)
        earlier = self._active_rows
        if earlier is None or min(len(rows), len(earlier)) < MIN_ROWS:
            return None
        earlier_margin = estimate_difference(earlier.scores, earlier.baseline_scores)
        if not earlier_margin.is_above() or estimate_difference(rows.scores, rows.baseline_scores).is_above():
            return None
        if rows.scores.mean() > earlier.baseline_scores.mean() + _NOISE_MARGIN * earlier_margin.mean:
            return None
        return (
            f"{heading}: {self._metric.name} is {self._metric.summarize_scores(rows.scores)} on {len(rows):,} such "
            f"validation {self.validation.row_noun}, no better than {self._baseline_name}, against "
            f"{self._metric.summarize_scores(earlier.scores)} on the earlier data; {_ADVICE}."
        )

    def _is_behind_reference(self, threshold_scale: float = 1.0) -> bool:
        if self.reference is None or len(self.reference.rows) < MIN_ROWS:
            return False
        rows = self.reference.rows
        tolerance = self._metric.compute_tolerance(rows.scores, rows.baseline_scores)
        loss = estimate_difference(rows.scores, self.reference.candidate_scores)
        return loss.is_above(threshold_scale * tolerance, threshold_scale * CONFIDENCE)

    def _estimate_active_margin(self) -> Estimate | None:
        """Over the baseline, on the active version's own validation rows. None if it had none."""
        if self._active_rows is not None:
            rows = self._active_rows
            return estimate_difference(rows.scores, rows.baseline_scores) if len(rows) else None
        active = self.validation.active
        if active is None or not active.reported_row_count:
            return None
        # A report holds no variance, so the candidate's stands in for it.
        standard_error = self._margin.standard_error * math.sqrt(len(self._rows) / active.reported_row_count)
        return Estimate(active.reported_margin, standard_error if len(self._rows) > 1 else 0.0)

    def _describe_baseline(self) -> str:
        return (
            f"{self._metric.name} is {self._metric.summarize_scores(self._rows.scores)} against "
            f"{self._metric.summarize_scores(self._rows.baseline_scores)} for {self._baseline_name}, "
            f"on {len(self._rows):,} validation {self.validation.row_noun}"
        )

    def _describe_active(self) -> str:
        mask = self._comparable_mask
        return (
            f"{self._metric.name} is {self._metric.summarize_scores(self._rows.scores[mask])} against "
            f"{self._metric.summarize_scores(self._active_scores[mask])} for the active version, "
            f"on {np.count_nonzero(mask):,} validation {self.validation.row_noun}"
        )
