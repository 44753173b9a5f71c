"""The accurate preset: each text column also gets a featurizer of the pretrained encoder's vectors."""

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray
from factorline.artifacts.directory import VersionDirectory
from factorline.features.encoded_text import PrincipalAxesFeaturizer, StackedEmbeddingFeaturizer
from factorline.schema.columns import CodedColumn
from factorline.schema.values import format_cell
from factorline_training.context import TrainingContext
from factorline_training.features.columns import FittedColumn, choose_knots, encode_quantities
from factorline_training.pretrained.preparation import FineTuningDataset, write_encoder
from factorline_training.tasks.predict.dataset import TableDataset
from factorline_training.tasks.predict.stacking import fit_class_scores, fit_stacked_ridge
from factorline_training.tasks.predict.target_data import TargetData
from factorline_training.tasks.predict.text_features import has_distinct_texts

_MAX_AXIS_COUNT = 16


def fit_embedding_fields(
    dataset: TableDataset,
    column_types: dict[str, str],
    target: TargetData,
    context: TrainingContext,
    version: VersionDirectory,
) -> list[FittedColumn]:
    """Fit a featurizer for each non-empty text column. If there is one, write the encoder into `version`."""
    columns = {
        name: dataset.columns[name]
        for name, column_type in column_types.items()
        if column_type == "text" and dataset.columns[name].values
    }
    if not columns:
        context.progress.report_notice("The table has no column of text, so the accurate preset is the same as fast.")
        return []
    texts = [format_cell(text) for cells in columns.values() for text in cells.values]
    fine_tuning_dataset = _create_fine_tuning_dataset(list(columns.values()), target)
    encoder, _ = write_encoder(version, context.settings, texts, context.progress, fine_tuning_dataset, context.trainer)
    progress = context.progress.create_span(0.05, 0.5, "Reading the texts with the pretrained encoder")
    column_ends = np.cumsum([len(cells.values) for cells in columns.values()])
    column_vectors = np.split(encoder.encode(texts, progress), column_ends[:-1])

    fitted_columns = []
    for (name, cells), vectors in zip(columns.items(), column_vectors, strict=True):
        if has_distinct_texts(dataset, name):
            fitted_columns.append(_fit_stacked_field(name, cells, vectors, target))
        else:
            fitted_columns.append(_fit_principal_axes_field(name, cells, vectors))
    return fitted_columns


def _create_fine_tuning_dataset(columns: list[CodedColumn], target: TargetData) -> FineTuningDataset | None:
    """Return each distinct text of the training rows with its mean target, or None if they have no text."""
    texts: list[str] = []
    mean_targets = []
    outputs = target.split_outputs()
    for values, codes in columns:
        row_mask = ~target.validation & (codes >= 0)
        counts = np.bincount(codes[row_mask], minlength=len(values))
        sums = np.column_stack([np.bincount(codes[row_mask], output.y[row_mask], len(values)) for output in outputs])
        texts += [values[code] for code in counts.nonzero()[0].tolist()]
        mean_targets.append(sums[counts > 0] / counts[counts > 0, None])
    if not texts:
        return None
    targets = np.concatenate(mean_targets)
    if target.class_count:
        return FineTuningDataset(texts, csr_array(targets.astype(np.float32)), target.objective)
    return FineTuningDataset(texts, targets[:, 0], target.objective)


def _fit_stacked_field(name: str, cells: CodedColumn, vectors: FloatArray, target: TargetData) -> FittedColumn:
    """Hundreds of features per row would dominate the other columns, so only a ridge model's outputs are used."""
    center = vectors.mean(axis=0)
    row_vectors = _append_blank_row(vectors - center)[cells.codes]
    if target.class_count:
        scores, axes = fit_class_scores(row_vectors, cells, target)
        return PrincipalAxesFeaturizer(name, center.tolist(), axes.T.tolist()), csr_array(scores.astype(np.float32))
    predictions, coefficients, levels = fit_stacked_ridge(row_vectors, cells.codes < 0, cells, target)
    featurizer = StackedEmbeddingFeaturizer(
        name, center.tolist(), coefficients.T.tolist(), choose_knots(predictions), ordinal_levels=levels
    )
    return featurizer, encode_quantities(featurizer, predictions)


def _fit_principal_axes_field(name: str, cells: CodedColumn, vectors: FloatArray) -> FittedColumn:
    """A text that repeats describes an entity, such as an item. Its principal components interact as a category."""
    center = vectors.mean(axis=0)
    variances, axes = np.linalg.eigh((vectors - center).T @ (vectors - center) / len(vectors))
    largest = slice(-min(_MAX_AXIS_COUNT, len(vectors)), None)
    scaled_axes = axes[:, largest].T / max(variances[largest].sum(), 1e-3) ** 0.5
    featurizer = PrincipalAxesFeaturizer(name, center.tolist(), scaled_axes.tolist())
    coordinates = _append_blank_row(featurizer.projection.project_vectors(vectors))
    return featurizer, csr_array(coordinates.astype(np.float32))[cells.codes]


def _append_blank_row(rows: FloatArray) -> FloatArray:
    """Append a row of zeros, which the code -1 of a blank cell selects."""
    return np.pad(rows, ((0, 1), (0, 0)))
