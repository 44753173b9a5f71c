"""Type inference and the feature pipeline, as each task uses them."""

import json
import math
from collections import Counter
from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factorline.artifacts.directory import VersionDirectory, create_version
from factorline.features.pipeline import FeaturePipeline
from factorline.io.side_table import SideTable
from factorline.schema.columns import CellError, CodedColumn
from factorline.settings import Settings
from factorline_training.features.attributes import fit_attribute_pipeline, infer_attribute_schema
from factorline_training.features.pipeline import fit_pipeline
from factorline_training.tasks.predict.column_types import choose_column_type

ROW_COUNT = 60
WORDS = ["table", "chair", "window", "street", "garden", "river", "market", "engine", "paper", "bottle"]
COLUMN_GENERATORS = {
    "price": ("number", lambda rng: f"{rng.uniform(0, 99):.2f}"),
    "preis": ("number", lambda rng: f"{rng.uniform(0, 99):.2f} €".replace(".", ",")),
    "colour": ("category", lambda rng: str(rng.choice(["Red", "Navy Blue", "green"]))),
    "code": ("category", lambda rng: f"0{rng.integers(5)}"),
    "member": ("category", lambda rng: str(rng.choice(["yes", "no"]))),
    "shop_id": ("id", lambda rng: str(rng.integers(5))),
    "account": ("id", lambda rng: str(2**60 + int(rng.integers(5)))),
    "tags": ("set", lambda rng: "|".join(rng.permutation(WORDS)[:3])),
    "genres": ("set", lambda rng: json.dumps(rng.permutation(WORDS)[:2].tolist())),
    "day": ("date", lambda rng: f"{date(2024, 1, 1) + timedelta(int(rng.integers(300)))}"),
    "born": ("date", lambda rng: f"{date(1990, 1, 1) + timedelta(int(rng.integers(300))):%d %b %Y}"),
    "embedding": ("vector", lambda rng: json.dumps(rng.normal(size=3).round(3).tolist())),
    "pairs": ("sparse", lambda rng: f"{rng.integers(5)}:1 {rng.integers(5, 9)}:0.5"),
    "note": ("text", lambda rng: " ".join(rng.choice(WORDS, 8))),
    "title": ("text", lambda rng: " ".join(rng.choice(WORDS, 6))),
}
deterministic = settings(derandomize=True, max_examples=25, deadline=None)
seeds = st.integers(0, 2**32)
column_names = st.lists(st.sampled_from(list(COLUMN_GENERATORS)), min_size=1, max_size=5, unique=True)


def generate_columns(names, seed):
    """Return `ROW_COUNT` cells for each of `names`, about a tenth of them blank."""
    rng = np.random.default_rng(seed)
    return {
        name: [COLUMN_GENERATORS[name][1](rng) if rng.random() > 0.1 else None for _ in range(ROW_COUNT)]
        for name in names
    }


def list_records(columns):
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def fit_attributes(columns, max_feature_count=10_000):
    """Fit a pipeline as the recommender does for its item table."""
    row_count = len(next(iter(columns.values())))
    table = SideTable(list(map(str, range(row_count))), columns, [])
    schema = infer_attribute_schema(table, Settings())
    return fit_attribute_pipeline(schema, columns, np.arange(row_count), row_count, max_feature_count)


@deterministic
@given(column_names, seeds)
def test_a_column_has_the_same_type_in_every_task(names, seed):
    columns = generate_columns(names, seed)
    label_schema = fit_pipeline(columns)[0].schema
    recommend_schema = fit_attributes(columns)[0].schema
    for name, cells in columns.items():
        expected_type = COLUMN_GENERATORS[name][0]
        assert choose_column_type(name, CodedColumn.from_cells(cells), False, None) == expected_type
        assert label_schema.columns[name].type == expected_type
        assert recommend_schema.columns[name] == label_schema.columns[name]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text("019.,-|/:[] ab", max_size=10), min_size=2, max_size=6))
def test_tasks_agree_on_the_type_of_arbitrary_cells(values):
    cells = values * 3
    table_type = choose_column_type("x", CodedColumn.from_cells(cells), False, None)
    assert table_type in ("ignore", fit_attributes({"x": cells})[0].schema.columns["x"].type)


@deterministic
@given(column_names, seeds)
def test_requests_encode_like_training_rows(names, seed):
    columns = generate_columns(names, seed)
    pipeline, matrix = fit_pipeline(columns)
    ignored = {}
    np.testing.assert_allclose(
        pipeline.encode_records(list_records(columns), ignored).toarray(), matrix.toarray(), atol=1e-5
    )
    assert matrix.shape == (ROW_COUNT, pipeline.size)
    assert not ignored


@deterministic
@given(column_names, seeds)
def test_weighted_rows_and_batches_encode_like_training_rows(names, seed):
    columns = generate_columns(names, seed)
    pipeline, matrix = fit_attributes(columns)
    records = list_records(columns)
    expected = matrix.toarray()
    np.testing.assert_allclose(pipeline.encode_records(records, {}).toarray(), expected, atol=1e-6)
    for record, expected_row in zip(records, expected, strict=True):
        indices, values = pipeline.encode_row(record, {})
        np.testing.assert_array_equal(indices, expected_row.nonzero()[0])
        np.testing.assert_allclose(values, expected_row[indices], atol=1e-6)


@pytest.mark.parametrize("fit", [fit_pipeline, fit_attributes])
def test_json_values_encode_like_file_cells(fit):
    cells = {"shop_id": "3", "member": "yes", "preis": "12,50 €", "tags": "chair|river", "born": "03 Feb 1990"}
    values = {"Shop ID": 3.0, "member": True, "preis": 12.5, "TAGS": ["River", "chair"], "born": date(1990, 2, 3)}
    pipeline, _ = fit(generate_columns(cells, 0))
    ignored = {}
    rows = pipeline.encode_records([cells, pipeline.schema.create_record(values, ignored)], ignored).toarray()
    np.testing.assert_array_equal(rows[0], rows[1])
    assert np.count_nonzero(rows[0]) >= 6
    assert not ignored


@pytest.mark.parametrize("fit", [fit_pipeline, fit_attributes])
def test_saved_pipeline_encodes_identically(fit, tmp_path):
    columns = generate_columns(COLUMN_GENERATORS, 0)
    pipeline, matrix = fit(columns)
    with create_version(tmp_path / "version", {}) as draft:
        pipeline.save(draft, "columns")
    loaded = FeaturePipeline.load(VersionDirectory(tmp_path / "version"), "columns")
    assert loaded.schema == pipeline.schema
    np.testing.assert_allclose(loaded.encode_records(list_records(columns), {}).toarray(), matrix.toarray(), atol=1e-5)


def test_weights_are_inverse_document_frequencies_of_shared_features():
    columns = generate_columns(["colour", "tags"], 0)
    columns["colour"][0] = "unique"
    expected_features = [
        {f"{name}: {member.lower()}" for name, cell in record.items() if cell for member in cell.split("|")}
        for record in list_records(columns)
    ]
    frequencies = Counter(feature for features in expected_features for feature in features)
    pipeline, matrix = fit_attributes(columns)
    names = pipeline.get_feature_names(np.arange(pipeline.size))
    assert set(names) == frequencies.keys() - {"colour: unique"}
    for features, row in zip(expected_features, matrix.toarray(), strict=True):
        weights = np.array([math.log(1 + ROW_COUNT / frequencies[name]) * (name in features) for name in names])
        np.testing.assert_allclose(row, weights / max(np.linalg.norm(weights), 1e-9), atol=1e-6)

    limited, _ = fit_attributes(columns, max_feature_count=3)
    limited_frequencies = [frequencies[name] for name in limited.get_feature_names(np.arange(limited.size))]
    assert sorted(limited_frequencies) == sorted(frequencies.values())[-3:]


def test_text_columns_share_their_terms():
    pipeline, _ = fit_attributes(generate_columns(["title", "colour", "note"], 0))
    title_indices, _ = pipeline.encode_row({"title": "garden chair"}, {})
    np.testing.assert_array_equal(pipeline.encode_row({"note": "Garden chair"}, {})[0], title_indices)
    assert set(pipeline.get_feature_names(title_indices)) == {"garden", "chair", ""}


def test_encode_row_reports_what_encode_records_rejects():
    pipeline, _ = fit_attributes(generate_columns(["price", "colour"], 0))
    ignored = {}
    indices, _ = pipeline.encode_row({"size": 1, "price": "lots", "colour": ["red", "green", "teal"]}, ignored)
    assert set(pipeline.get_feature_names(indices)) == {"colour: red", "colour: green"}
    assert list(ignored) == ["column 'size'", "price: 'lots'", "colour: 'teal'"]
    with pytest.raises(CellError, match="'lots' in column 'price' is not a number") as error:
        pipeline.encode_records([{}, {"price": "lots"}], {})
    assert error.value.row == 1


def test_declared_types_override_inference():
    columns = generate_columns(["shop_id", "colour"], 0)
    pipeline, _ = fit_pipeline(columns, {"Shop ID": "number", "colour": "ignore", "other": "text"})
    assert {name: column.type for name, column in pipeline.schema.columns.items()} == {"shop_id": "number"}
    empty_pipeline, matrix = fit_pipeline(columns, dict.fromkeys(columns, "ignore"))
    assert matrix.shape == empty_pipeline.encode_records(list_records(columns), {}).shape == (ROW_COUNT, 0)


def test_ambiguous_dates_in_a_side_table_are_read_day_first():
    cells = [f"{1 + index % 12:02}/{1 + index % 7:02}/2024" for index in range(ROW_COUNT)]
    pipeline, _ = fit_attributes({"added": cells})
    assert pipeline.schema.columns["added"].date_formats[0] == "%d/%m/%Y"
