"""Decide whether a candidate may replace the active version. `docs/gate.md` explains each rule."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from factorline.artifacts.directory import VersionDirectory
from factorline.scored_rows import FILE_PREFIX, ScoredRows
from factorline.tasks.model import Model
from factorline.tasks.report import GateReport
from factorline_training.context import TrainingContext
from factorline_training.evaluation.quality_checks import QualityChecks
from factorline_training.evaluation.reference import advance_reference
from factorline_training.evaluation.validation_set import ValidationSet


@dataclass(frozen=True)
class GateResult:
    passed: bool
    detail: str

    def to_report(self) -> GateReport:
        return {"passed": self.passed, "detail": self.detail}


def evaluate_gate(
    validation_sets: Sequence[ValidationSet],
    data_rejection: str | None,
    context: TrainingContext,
    version: VersionDirectory,
) -> GateResult:
    """Compare the candidate with the active version, and write into `version` what the next gate needs.

    Args:
        validation_sets: One for each thing that the model predicts, the main one first.
        data_rejection: The rejection from the data checks, which takes precedence over any other.
        context: The training's arguments, with the active version.
        version: The candidate's directory.
    """
    active = context.active
    replaces_data = context.job.replaces_data
    if active is None:
        for validation in validation_sets:
            _write_rows(version, validation, validation.rows)
        return GateResult(True, "There is no active version to compare with.")

    checks = [_prepare_checks(validation, active, replaces_data) for validation in validation_sets]
    rejection = data_rejection or _find_first_rejection(checks)
    for check in checks:
        # A rejected version only goes live by an admin's decision, which makes it the new reference.
        if rejection or replaces_data or check.reference is None or check.has_drifted():
            reference = check.validation.rows
        else:
            reference = advance_reference(check.reference, check.validation)
        _write_rows(version, check.validation, reference)
    if rejection:
        return GateResult(False, rejection)
    return GateResult(True, checks[0].describe_pass())


def find_rejection(
    validation_sets: Sequence[ValidationSet], data_rejection: str | None, context: TrainingContext
) -> str | None:
    """Return the rejection that `evaluate_gate` would give for the same arguments, or None. Writes nothing."""
    if context.active is None:
        return None
    checks = (_prepare_checks(validation, context.active, context.job.replaces_data) for validation in validation_sets)
    return data_rejection or _find_first_rejection(checks)


def _find_first_rejection(checks: Iterable[QualityChecks]) -> str | None:
    return next(filter(None, (check.find_rejection() for check in checks)), None)


def _prepare_checks(validation: ValidationSet, active: Model, replaces_data: bool) -> QualityChecks:
    if validation.active is None:
        return QualityChecks(validation, None, None, replaces_data)
    active_rows = _read_rows(active.version_directory, f"{validation.name}-validation")
    reference_rows = _read_rows(active.version_directory, f"{validation.name}-reference")
    return QualityChecks(validation, active_rows, reference_rows, replaces_data)


def _read_rows(version: VersionDirectory, name: str) -> ScoredRows | None:
    """None if there are none: older versions have no such component, and an export without data has lost them."""
    if not version.has_component(f"{FILE_PREFIX}{name}"):
        return None
    return version.read_component(f"{FILE_PREFIX}{name}", ScoredRows) or None


def _write_rows(version: VersionDirectory, validation: ValidationSet, reference: ScoredRows) -> None:
    version.write_component(f"{FILE_PREFIX}{validation.name}-validation", validation.rows)
    version.write_component(f"{FILE_PREFIX}{validation.name}-reference", reference)
