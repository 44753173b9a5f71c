"""Remove users from a table model: their ids, their rows of the user table, and the trees' statistics of them.

Feature indices do not change, so the weights stay valid. A removed id is scored like one that training never saw.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from factorline.arrays import IntArray
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.replacement import replace_files
from factorline.features.featurizers import CategoryFeaturizer, Featurizer
from factorline.features.pipeline import FeaturePipeline, SideTableLookup
from factorline.features.tree_inputs import TreeInputs
from factorline.io.events import EVENT_COLUMN_NAMES
from factorline.schema.record import normalize_column_name
from factorline.scoring.blend import TREE_INPUTS_COMPONENT

_FEATURES_FILE = "features.json"
_ERASED_VALUE = " "
"""No cell can match it, because cells are stripped."""


def find_user_column(columns: Iterable[str], settings: Mapping[str, Any]) -> str | None:
    """Return the one of `columns` that a training with `settings` reads user ids from."""
    columns_by_key = {normalize_column_name(column): column for column in columns}
    configured_name = settings.get("user_column")
    names = [configured_name, EVENT_COLUMN_NAMES["user"][0]] if configured_name else EVENT_COLUMN_NAMES["user"]
    return next((columns_by_key[key] for key in map(normalize_column_name, names) if key in columns_by_key), None)


def remove_users(
    features: FeaturePipeline, user_column: str | None, is_deleted: Callable[[str], bool]
) -> FeaturePipeline:
    """Return `features` without the ids in `user_column` for which `is_deleted` is true."""
    featurizers = [
        _remove_values(featurizer, is_deleted) if featurizer.column == user_column else featurizer
        for featurizer in features.featurizers
    ]
    side_tables = [
        _remove_rows(side_table, is_deleted) if side_table.key == user_column else side_table
        for side_table in features.side_tables
    ]
    return FeaturePipeline(featurizers, features.crosses, side_tables)


def erase_table_users(version: VersionDirectory, is_deleted: Callable[[str], bool]) -> bool:
    """Rewrite a version directory without the deleted users. Return False if it has none of them."""
    settings = version.read_manifest(verify=False)["settings"]
    user_column = find_user_column(version.read_json("report")["training"]["columns"], settings)
    features = FeaturePipeline.load(version)
    remaining = remove_users(features, user_column, is_deleted)
    if not version.has_component(TREE_INPUTS_COMPONENT):
        return replace_files(version, [_FEATURES_FILE], remaining != features, remaining.save)
    tree_inputs = version.read_component(TREE_INPUTS_COMPONENT, TreeInputs)
    remaining_inputs = tree_inputs.remove_statistics(_find_erased_features(remaining))

    def write_files(directory: VersionDirectory) -> None:
        remaining.save(directory)
        directory.write_component(TREE_INPUTS_COMPONENT, remaining_inputs)

    file_names = [_FEATURES_FILE, f"{TREE_INPUTS_COMPONENT}.safetensors"]
    return replace_files(version, file_names, remaining != features or remaining_inputs is not tree_inputs, write_files)


def _find_erased_features(features: FeaturePipeline) -> IntArray:
    indices = [
        start + index
        for featurizer, start in zip(features.featurizers, features.offsets, strict=False)
        if isinstance(featurizer, CategoryFeaturizer)
        for index, value in enumerate(featurizer.values)
        if value == _ERASED_VALUE
    ]
    return np.array(indices, dtype=np.int64)


def _remove_values(featurizer: Featurizer, is_deleted: Callable[[str], bool]) -> Featurizer:
    if not isinstance(featurizer, CategoryFeaturizer):
        return featurizer
    values = [_ERASED_VALUE if is_deleted(value) else value for value in featurizer.values]
    common_values = [value for value in featurizer.common_values if not is_deleted(featurizer.normalize_value(value))]
    return replace(featurizer, values=values, common_values=common_values)


def _remove_rows(side_table: SideTableLookup, is_deleted: Callable[[str], bool]) -> SideTableLookup:
    keep_mask = [not is_deleted(user_id) for user_id in side_table.ids]
    columns = {name: list(compress(cells, keep_mask)) for name, cells in side_table.columns.items()}
    return SideTableLookup(side_table.key, list(compress(side_table.ids, keep_mask)), columns)
