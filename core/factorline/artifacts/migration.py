"""List the components of a version of any format. No other module distinguishes between formats.

Formats 1 and 2 list only files, whose names imply the architecture. Format 2 added optional files to format 1, so one
migration covers both. It runs in memory: a stored version is never rewritten, and its release can still read it.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from factorline.artifacts.manifest import MANIFEST_FILE, Component
from factorline.artifacts.stored_keys import DEFAULT_KIND

_FIRST_FORMAT_WITH_COMPONENTS = 3
_ENCODER_KINDS = {"text": "embedding_bag", "table": "embedding_bag", "encoder": "pretrained"}
_AUXILIARY_FILES = {MANIFEST_FILE, "encoder-tokenizer.json"}
_MAX_KEY_LENGTH = 100
_INTEGRAL_FLOAT = re.compile(r"^(-?\d+)\.0$")
"""Featurizers truncate a value to `_MAX_KEY_LENGTH` and read the category 7.0 as 7. Format 2's attributes did not."""

_LABEL_COMPONENTS = {
    "cnn": [Component("text", "cnn", "cnn")],
    "meaning": [
        Component(
            "text-embedding",
            "text_embedding",
            "meaning",
            {"scale": "temperature", "uses_encoder_vocabulary": "uses_encoder_vocabulary"},
        ),
        Component("text-embedding-projection", "dense", "meaning", {"center": "centre"}),
    ],
    "themes": [
        Component(
            "text-embedding-clusters",
            "cluster_embeddings",
            "themes",
            {"rows": "rows", "scales": "scales", "lengths": "lengths", "centroids": "centres"},
        )
    ],
}
_RECOMMEND_COMPONENTS = {
    "meaning": [
        Component("text-embedding", "text_embedding", "meaning", {}),
        Component("text-embedding-projection", "dense", "meaning", {"center": "centre", "axes": "axes"}),
        Component(
            "item-embeddings",
            DEFAULT_KIND,
            "meaning",
            {"vectors": "vectors", "known_weight": "known_gain", "cold_weight": "cold_gain"},
        ),
    ],
}
_RESTRUCTURED_COMPONENTS = {"label": _LABEL_COMPONENTS, "recommend": _RECOMMEND_COMPONENTS}
"""For each task, the file stems whose content format 3 stores under other names or keys."""


def list_stored_components(manifest: Mapping[str, Any], path: Path) -> list[Component]:
    """Return the components of the version in the directory `path`, as the current format names them."""
    if manifest["format"] >= _FIRST_FORMAT_WITH_COMPONENTS:
        return [Component(entry["name"], entry["kind"]) for entry in manifest["components"]]
    # The manifest omits the files that a deletion is replacing, so only the directory has all their names.
    file_names = {file.name for file in path.iterdir() if not file.name.startswith(".")}
    return _infer_components(manifest.get("task", ""), file_names - _AUXILIARY_FILES)


def _infer_components(task: str, file_names: set[str]) -> list[Component]:
    components = []
    restructured = _RESTRUCTURED_COMPONENTS.get(task, {})
    stems = {Path(name).stem for name in file_names if name.endswith((".json", ".safetensors"))}
    for stem in sorted(stems):
        if stem in restructured:
            components += restructured[stem]
        elif stem in ("user-attributes", "item-attributes"):
            components.append(Component(stem, DEFAULT_KIND, convert_json=_convert_attribute_pipeline))
            components.append(
                Component(f"{stem}-weighting", DEFAULT_KIND, stem, convert_json=_convert_attribute_weighting)
            )
        elif f"{stem}-pooling.onnx" in file_names:
            components.append(Component(stem, "cnn"))
        else:
            components.append(Component(stem, _ENCODER_KINDS.get(stem, DEFAULT_KIND)))

    for stem in sorted(Path(name).stem for name in file_names if name.endswith(".faiss")):
        if not stem.endswith("-approximate"):
            kind = "approximate_index" if f"{stem}-approximate.faiss" in file_names else "exact_index"
            components.append(Component(f"{stem}-index", kind))
    return components


def _split_attributes(stored: Mapping[str, Any]) -> list[tuple[str, dict[str, Any], list[int]]]:
    """Convert a recommender's attributes of format 2 into (kind, state, output indices) for each featurizer.

    Format 2 lists all features in the order of the model's rows: `COLUMN<tab>VALUE`, `COLUMN<tab>BIN`, or a term that
    all text columns share. The output indices preserve that order.
    """
    indices_by_column: defaultdict[str | None, dict[str, int]] = defaultdict(dict)
    for index, feature in enumerate(stored["features"]):
        name, tab, key = feature.rpartition("\t")
        indices_by_column[name if tab else None][key] = index
    text_columns = [name for name, column in stored["columns"].items() if column["kind"] == "text"]
    featurizers = []
    for name, column in stored["columns"].items():
        if name in text_columns[1:]:
            continue
        indices = indices_by_column[None if column["kind"] == "text" else name]
        output_indices = list(indices.values())
        state: dict[str, Any] = {"column": name}
        if column["kind"] == "text":
            kind = "Term"
            state.update(values=list(indices), other_columns=text_columns[1:])
        elif column["kind"] == "number":
            kind = "Bin"
            state.update(edges=column["edges"], decimal_mark=column["separator"])
            output_indices = [indices.get(str(index), -1) for index in range(len(column["edges"]) + 1)]
        elif column["kind"] == "set":
            kind = "Set"
            state.update(values=[key[:_MAX_KEY_LENGTH] for key in indices], separator=column["separator"])
        else:
            kind = "Category"
            state.update(values=[_INTEGRAL_FLOAT.sub(r"\1", key)[:_MAX_KEY_LENGTH] for key in indices], exact=False)
            output_indices.append(-1)  # The feature for unseen values.
        featurizers.append((kind, state, output_indices))
    return featurizers


def _convert_attribute_pipeline(stored: Mapping[str, Any]) -> list[Any]:
    return [[(kind, state) for kind, state, _ in _split_attributes(stored)], [], []]


def _convert_attribute_weighting(stored: Mapping[str, Any]) -> dict[str, Any]:
    output_indices = [index for _, _, indices in _split_attributes(stored) for index in indices]
    return {"output_indices": np.array(output_indices, dtype=np.int32)}
