"""An operator's mistakes with a table model."""

import numpy as np
import pandas as pd
import pytest

import factorline_training
from factorline.errors import InputError
from factorline.scored_rows import ScoredRows
from factorline.subjects import SubjectHasher
from factorline_service.feedback.erasure import create_tombstones, purge_deleted_data
from factorline_service.lifecycle.transfer import export_version, import_version

DISTRICTS = {"north": 0, "south": 150, "east": 300, "west": 500}


def generate_rents(row_count, seed=0, first_id=1):
    random = np.random.default_rng(seed)
    rows = []
    for id in range(first_id, first_id + row_count):
        area = int(random.integers(20, 140))
        district = str(random.choice(list(DISTRICTS)))
        floor = int(random.integers(0, 12))
        rent = round(200 + 9 * area + DISTRICTS[district] + 10 * floor + random.normal(0, 60))
        rows.append({"id": id, "area": area, "district": district, "floor": floor, "rent": rent})
    return rows


def measure_rmse(model):
    rows = generate_rents(1000, seed=99)
    errors = np.array(model.score(rows)["scores"]) - [row["rent"] for row in rows]
    return np.sqrt(np.square(errors).mean())


def drop_column(rows, column):
    return [{name: value for name, value in row.items() if name != column} for row in rows]


@pytest.fixture
def rents(operator):
    operator.train(generate_rents(2000), target="rent")
    return operator


@pytest.mark.parametrize("factor", [10, 100])
def test_a_mistyped_target_is_named_and_retraining_continues(rents, factor):
    rmse = measure_rmse(rents.load_model())
    for seed in (1, 2, 3):
        (row,) = generate_rents(1, seed, first_id=5000 + seed)
        rents.send_feedback([row | {"rent": row["rent"] * factor}])
        job = rents.train()
        assert job.state == "succeeded", job.detail
        assert any(f"{row['rent'] * factor:,} (feedback.jsonl, line {seed})" in note for note in job.notices)
        assert measure_rmse(rents.load_model()) < 1.02 * rmse


def test_a_rare_category_with_high_targets_is_learned(operator):
    rows = generate_rents(1000)
    villas = [row | {"district": "lakeside", "rent": 15_000 + row["rent"]} for row in generate_rents(8, 1, 2000)]
    operator.train(rows + villas, target="rent")
    assert min(operator.load_model().score(villas)["scores"]) > 10_000


def test_appended_rows_without_a_column_have_blanks(rents):
    rmse = measure_rmse(rents.load_model())
    rents.send_feedback(generate_rents(5, 2, 4000))
    job = rents.train(drop_column(generate_rents(20, 1, 3000), "area"))
    assert job.state == "succeeded", job.detail
    assert "area" in rents.load_model().columns
    assert measure_rmse(rents.load_model()) < 1.05 * rmse


def test_an_added_column_keeps_the_versions_comparable(rents):
    job = rents.train([row | {"balcony": row["id"] % 2} for row in generate_rents(2000)], mode="replace")
    assert job.state == "succeeded"
    assert f"for the active version, on {rents.load_model().report['rows']} validation rows" in job.detail


def test_unintended_losses_are_rejected_with_their_cause(rents):
    rows = generate_rents(2000)
    attempts = {
        "1,000 earlier rows are replaced": rents.train(generate_rents(1000, seed=1)),
        "1 of the 3 columns that the active version uses, 'floor'": rents.train(
            drop_column(rows, "floor"), mode="replace"
        ),
        "300 remain of the active version's 2,000": rents.train(rows[:300], mode="replace"),
        "2,000 of the 2,000 rows of file-5.csv; check its unit": rents.train(
            [row | {"rent": row["rent"] * 100} for row in generate_rents(2000, seed=2)], mode="replace"
        ),
    }
    for expected, job in attempts.items():
        assert job.state == "rejected"
        assert expected in job.detail
    assert rents.home.models.get_active_number(rents.name) == 1


def test_a_forced_overwrite_does_not_block_later_trainings(rents):
    assert rents.train(generate_rents(1000, seed=1), force=True).state == "succeeded"
    assert rents.train(generate_rents(100, 2, 3000)).state == "succeeded"


def test_a_first_training_refuses_files_whose_ids_restart(tmp_path):
    frames = [pd.DataFrame(generate_rents(100, seed)) for seed in (0, 1)]
    with pytest.raises(InputError, match="seem to restart"):
        factorline_training.train(frames, tmp_path / "version", target="rent")


def test_a_small_table_is_cross_validated(operator):
    rows = generate_rents(60)
    operator.train(rows, target="rent")
    shuffled = [row | {"rent": rows[index - 7]["rent"]} for index, row in enumerate(rows)]
    job = operator.train(shuffled, mode="replace")
    assert job.state == "rejected"
    assert "60 validation rows" in job.detail


def test_the_later_write_of_a_row_wins(rents):
    def retrain_highest(rows=None):
        assert rents.train(rows).state == "succeeded"
        return rents.load_model().target.maximum

    row = max(generate_rents(2000), key=lambda row: row["rent"])
    rents.send_feedback([row | {"rent": row["rent"] + 90}])
    assert retrain_highest([row | {"rent": row["rent"] + 30}]) == row["rent"] + 30
    assert "1 examples of feedback are not used" in " ".join(rents.train().notices)
    rents.send_feedback([row | {"rent": row["rent"] + 60}])
    assert retrain_highest() == row["rent"] + 60
    assert retrain_highest([row | {"rent": row["rent"] + 30}]) == row["rent"] + 60  # The same file again is not news.


def test_a_deletion_reaches_the_reference_set(rents):
    def read_reference():
        return rents.load_model().version_directory.read_component("gate-target-reference", ScoredRows)

    ids = list(map(str, range(1, 1201)))
    hashes = SubjectHasher().compute_short_hashes("document", ids)
    row_count = len(read_reference())
    deleted_count = np.isin(read_reference().subject_hashes, hashes).sum()
    create_tombstones(rents.home, rents.name, "predict", {"document": ids})
    purge_deleted_data(rents.home, rents.name)
    assert 0 < len(read_reference()) == row_count - deleted_count < row_count / 2
    assert rents.train().state == "succeeded"


def scale_column(rows, column, factor):
    return [row | {column: round(row[column] * factor)} for row in rows]


def test_rows_with_known_ids_keep_the_cells_that_their_file_does_not_set(rents):
    rmse = measure_rmse(rents.load_model())
    rows = generate_rents(2000)
    for change in (drop_column(rows, "district"), [row | {"rent": ""} for row in rows[:1990]] + rows[1990:]):
        job = rents.train(change)
        assert job.state == "succeeded", job.detail
        assert rents.load_model().report["training"]["rows"] == 2000
        assert measure_rmse(rents.load_model()) < 1.02 * rmse


def test_a_change_of_unit_is_not_classified_as_drift(rents):
    rows = generate_rents(2000)
    attempts = {
        "check its unit": rents.train(scale_column(generate_rents(300, 1, 3000), "rent", 100)),
        "reference rows": rents.train(scale_column(generate_rents(2000, 1, 3000), "rent", 1.6)),
        "unlike the earlier data": rents.train(scale_column(rows, "area", 10.76), mode="replace"),
        "new column 'deposit'": rents.train([row | {"deposit": 3 * row["rent"]} for row in rows], mode="replace"),
    }
    for expected, job in attempts.items():
        assert job.state == "rejected"
        assert expected in job.detail


def test_rising_prices_pass_as_drift(rents):
    revalued = rents.train(scale_column(generate_rents(2000), "rent", 1.04))
    assert revalued.state == "succeeded", revalued.detail
    rents.send_feedback(scale_column(generate_rents(1000, 1, 3000), "rent", 1.12))
    risen = rents.train()
    assert risen.state == "succeeded", risen.detail
    assert "drifted" in risen.detail


def test_stray_values_do_not_turn_a_classifier_into_a_regression(operator):
    rows = [row | {"rent": int(row["rent"] > 1200)} for row in generate_rents(600)]
    operator.train(rows, target="rent")
    job = operator.train([rows[0] | {"id": 900, "rent": 2}])
    assert job.state == "rejected"
    assert "1 rows have other values (first in file-2.csv, line 2)" in job.detail


def test_an_export_without_data_has_no_targets_and_is_still_protected(rents, tmp_path):
    export_version(rents.home, rents.name, None, tmp_path / "export.zip")
    import_version(rents.home, tmp_path / "export.zip", "imported")
    rents.name = "imported"
    assert len(rents.load_model().version_directory.read_component("gate-target-reference", ScoredRows)) == 0
    assert "Most of the rows are lost" in rents.train(generate_rents(12)).detail
    assert rents.train(generate_rents(2000)).state == "succeeded"
