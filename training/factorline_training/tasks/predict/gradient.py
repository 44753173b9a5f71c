"""Build the `ModelSpec` of a table from its groups and preset, and have the fitting process train it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import FloatArray, IntArray
from factorline.errors import InputError
from factorline.scoring.equations import encode_groups
from factorline.scoring.network import Network, append_products, compute_products, split_by_group
from factorline.settings import Settings
from factorline_training.context import TrainingContext
from factorline_training.coordination.early_stopping import fit_with_early_stopping
from factorline_training.presets import ModelPreset, get_layer_kind
from factorline_training.sparse import compute_row_norms
from factorline_training.specs import EmbeddingSpec, GroupSpec, ModelSpec, RowExamples, Schedule, TextColumn
from factorline_training.tasks.predict.cnn_inputs import CnnInput
from factorline_training.tasks.predict.design import DesignMatrix
from factorline_training.tasks.predict.groups import ColumnGroups
from factorline_training.tasks.predict.target_data import FitResult, TargetData

MAX_PRODUCT_COUNT = 50_000_000
_MAX_ROW_NORM = 3.0
"""Each of a row's products takes a step, so the learning rate shrinks where rows have a larger mean norm."""
_DEFAULT_DIMENSIONS = 16
_DEFAULT_MAX_EPOCHS = 40
_STEPS_PER_EPOCH = 80
_MIN_BATCH_SIZE = 16
_MAX_BATCH_SIZE = 1024
_INITIAL_NORM = 0.1
_TABLE_RATE = 0.7
_EFFECT_ROW_COUNT = 2000
_MAX_REPORTED_PAIRS = 500


def fit_neural_model(
    preset: ModelPreset,
    groups: ColumnGroups,
    cnn_inputs: Sequence[CnnInput],
    design: DesignMatrix,
    target: TargetData,
    context: TrainingContext,
    report_progress: Callable[[float], None],
) -> FitResult:
    """Fit the model of `preset` to `design`, with a CNN for each of `cnn_inputs`."""
    pair_keys = _find_frequent_pairs(design.x) if preset.uses_products else np.zeros(0, dtype=np.int64)
    features = append_products(design.x, pair_keys)
    group_indices = groups.group_indices
    featurizer_groups = np.array([group_indices[featurizer.column] for featurizer in design.features.featurizers])
    feature_groups = np.pad(featurizer_groups[design.featurizer_indices], (0, len(pair_keys)))
    group_count = len(groups.columns)
    named_inputs = {f"cnn-{index}": cnn_input for index, cnn_input in enumerate(cnn_inputs)}
    examples = RowExamples(
        grouped_features=split_by_group(features, feature_groups, group_count),
        targets=target.y.astype(np.float32),
        texts={name: TextColumn(cnn_input.texts, cnn_input.codes) for name, cnn_input in named_inputs.items()},
    )
    spec = _create_spec(preset, groups, named_inputs, features, target, context.settings)
    result = fit_with_early_stopping(
        context.trainer,
        _hold_out_rows(spec, target.validation.nonzero()[0]),
        spec,
        examples,
        report_progress,
        context.progress.report_loss,
    )
    model = result.model
    network = Network(
        table=model.table,
        groups=feature_groups,
        group_count=group_count,
        pairs=pair_keys,
        weights=model.weights,
        interaction=spec.interaction,
        activation=spec.activation,
        binary=target.binary,
        cnn_groups=[cnn_input.group_index for cnn_input in cnn_inputs],
        layers=model.layers,
    )
    details: dict[str, Any] = {
        "epochs": result.epoch_count,
        "validation_losses": result.validation_losses,
        "device": model.device,
        "groups": groups.columns,
        "encoders": groups.encoders,
        "interaction": spec.interaction,
        "rank": spec.dimensions,
    }
    if spec.interaction == "weighted":
        rows = spec.rows[:: 1 + len(spec.rows) // _EFFECT_ROW_COUNT]
        cnn_outputs = [
            cnn.encode(cnn_input.texts[cnn_input.codes[rows]])
            for cnn, cnn_input in zip(model.cnns, cnn_inputs, strict=True)
        ]
        sums = network.compute_sums(design.x[rows], cnn_outputs)
        details["group_weights"] = _report_group_weights(network, sums, list(groups.columns))
    return FitResult(network, result.validation_predictions, details, model.cnns)


def _create_spec(
    preset: ModelPreset,
    groups: ColumnGroups,
    cnn_inputs: dict[str, CnnInput],
    features: csr_array,
    target: TargetData,
    settings: Settings,
) -> ModelSpec:
    """Return the spec of the final model, which trains on all rows of `features`."""
    group_specs = []
    for group_index, (group_name, encoder) in enumerate(groups.encoders.items()):
        cnn_names = tuple(name for name, cnn_input in cnn_inputs.items() if cnn_input.group_index == group_index)
        group_specs.append(GroupSpec(group_name, "bag", "features", layer=get_layer_kind(encoder), cnns=cnn_names))
    # A step moves the score once for each group that a feature's group interacts with.
    table_rate = _TABLE_RATE / max(len(group_specs) - 1, 1) ** (1 / 3)
    mean_row_norm = float(compute_row_norms(features).mean()) if preset.uses_products else 0.0
    row_count, feature_count = features.shape
    return ModelSpec(
        query_groups=group_specs,
        tables={"features": EmbeddingSpec(feature_count, _INITIAL_NORM, table_rate)},
        cnns={name: cnn_input.spec for name, cnn_input in cnn_inputs.items()},
        dimensions=0 if preset.uses_products else settings.dimensions or _DEFAULT_DIMENSIONS,
        interaction=preset.interaction,
        activation=settings.activation,
        non_negative=settings.non_negative,
        normalizes_vectors=False,
        objective=target.objective,
        output_width=target.output_width,
        rows=np.arange(row_count),
        validation_rows=np.arange(0),
        schedule=Schedule(
            epochs=settings.epochs or _DEFAULT_MAX_EPOCHS,
            batch_size=_choose_batch_size(row_count),
            rate=settings.learning_rate / max(1, mean_row_norm / _MAX_ROW_NORM),
            decays=False,
        ),
        seed=settings.seed,
        device=settings.device,
    )


def _hold_out_rows(spec: ModelSpec, validation_rows: IntArray) -> ModelSpec:
    rows = np.delete(spec.rows, validation_rows)
    schedule = replace(spec.schedule, batch_size=_choose_batch_size(len(rows)))
    return replace(spec, rows=rows, validation_rows=validation_rows, schedule=schedule)


def _choose_batch_size(row_count: int) -> float:
    return min(max(row_count / _STEPS_PER_EPOCH, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)


def _find_frequent_pairs(features: csr_array) -> IntArray:
    """Return the sorted keys of the pairs of features that occur together in at least two rows."""
    row_sizes = np.diff(features.indptr).astype(np.int64)
    product_count = int((row_sizes * (row_sizes - 1) // 2).sum())
    if product_count > MAX_PRODUCT_COUNT:
        raise InputError(
            f"The rows hold {product_count:,} pairs of features, over the model polynomial's limit of "
            f"{MAX_PRODUCT_COUNT:,}. Choose fm, whose time is linear in the features."
        )
    keys, counts = np.unique(compute_products(features)[1], return_counts=True)
    return keys[counts > 1]


def _report_group_weights(network: Network, sums: FloatArray, group_names: list[str]) -> list[dict[str, Any]]:
    """A weight trades off against the vectors' norms, so pairs are ranked by the deviation of their term."""
    vectors = encode_groups(sums, network.arrays, network.layers)
    weights = network.arrays["pairs"]
    readout = network.arrays.get("readout", np.ones((vectors.shape[2], 1), dtype=np.float32))
    variances = np.zeros_like(weights)
    for group_index in range(len(group_names)):
        terms = (vectors[:, group_index, None] * vectors) @ readout  # Rows by groups by outputs.
        variances[group_index] = terms.var(axis=0).mean(axis=1)
    effects = np.abs(weights) * np.sqrt(variances)
    pairs = sorted(combinations(range(len(group_names)), 2), key=lambda pair: -effects[pair])
    return [
        {
            "groups": [group_names[index] for index in pair],
            "weight": float(weights[pair]),
            "effect": float(effects[pair]),
        }
        for pair in pairs[:_MAX_REPORTED_PAIRS]
    ]
