"""Stored keys are declared apart from identifiers."""

import json
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from safetensors.numpy import load_file

from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.stored_keys import from_stored, get_stored_kind, stored_as, stored_dataclass, to_stored


@dataclass(frozen=True)
class OriginalMatrix:
    bounds: np.ndarray
    width: int


@stored_dataclass
class RenamedMatrix:
    stored_kind: ClassVar[str] = "matrix"

    indptr: np.ndarray = stored_as("bounds")
    width: int
    max_count: int = stored_as("most", default=7)
    tags: list[str] = stored_as("marks", default_factory=list)


def test_a_renamed_field_reads_the_files_of_the_original(tmp_path):
    version = VersionDirectory(tmp_path)
    version.write_component("matrix", OriginalMatrix(np.array([0, 2, 5]), 9))

    matrix = version.read_component("matrix", RenamedMatrix)

    assert matrix.indptr.tolist() == [0, 2, 5]
    assert (matrix.width, matrix.max_count, matrix.tags) == (9, 7, [])


def test_files_hold_the_declared_keys(tmp_path):
    VersionDirectory(tmp_path).write_component("matrix", RenamedMatrix(np.array([0, 1]), 3, tags=["a"]))

    assert list(load_file(tmp_path / "matrix.safetensors")) == ["bounds"]
    assert json.loads((tmp_path / "matrix.json").read_text()) == {"width": 3, "most": 7, "marks": ["a"]}


def test_an_undeclared_key_is_rejected():
    values = to_stored(RenamedMatrix(np.array([0]), 1)) | {"indptr": np.array([0])}
    with pytest.raises(TypeError, match="declares no stored key 'indptr'"):
        from_stored(RenamedMatrix, values)


def test_the_kind_does_not_depend_on_the_class_name():
    assert get_stored_kind(RenamedMatrix) == "matrix"
    assert get_stored_kind(OriginalMatrix) == "data"
