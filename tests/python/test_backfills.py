"""`predict --keep-columns` and `--explain`, in every output format."""

import csv
import datetime
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from factorline.bulk import BulkOptions, predict_file
from factorline.errors import InputError
from factorline.io.result_layout import rename_input_columns
from support import (
    ADMIN_HEADERS,
    TOPICS,
    generate_bills,
    generate_documents,
    run_factorline,
    run_test_server,
    wait_until,
    write_csv,
)

KEEP_COLUMNS = BulkOptions(top=2, keep_columns=True)
EXTRA_COLUMNS = {
    "order_id": ["1", "2", "3"],
    "code": ["007", "7", "1e5"],
    "serial": ["9007199254740993", "1", "2"],
    "price": ["-12.50", "1.10", "3"],
    "=count": ["-5", "0", "12"],
    "ratio": ["0.1", "-2.5", "3"],
    "Score": ["a", "b", " c\nd"],
}


def read_rows(path):
    """Read with libraries other than the writers'."""
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))
    header, *rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.parametrize("extension", ["jsonl", "csv", "parquet", "xlsx"])
def test_cells_of_a_csv_file_come_back_unchanged(predictor, tmp_path, extension):
    bills = generate_bills(3)
    rows = [row | {name: cells[index] for name, cells in EXTRA_COLUMNS.items()} for index, row in enumerate(bills)]
    output_path = tmp_path / f"out.{extension}"
    predict_file(predictor, write_csv(tmp_path / "in.csv", rows), output_path, KEEP_COLUMNS, print)
    output = read_rows(output_path)
    columns = {name: [row[name] for row in output] for name in output[0]}
    assert list(map(float, columns["score"])) == pytest.approx(predictor.score(bills)["scores"])
    for name in ("order_id", "code", "serial", "price"):
        assert columns[name] == EXTRA_COLUMNS[name]
    assert columns["input_Score"] == EXTRA_COLUMNS["Score"]
    if extension == "csv":
        assert (columns["'=count"], columns["ratio"]) == (EXTRA_COLUMNS["=count"], EXTRA_COLUMNS["ratio"])
    else:
        assert (columns["=count"], columns["ratio"]) == ([-5, 0, 12], [0.1, -2.5, 3])


def test_parquet_columns_keep_their_types(labeller, tmp_path):
    table = pa.table(
        {
            "id": pa.array([2**63 - 1, None], pa.int64()),
            "text": [TOPICS["baking"], ""],
            "day": [datetime.date(2024, 2, 29), None],
            "time": [datetime.datetime(2024, 1, 2, 3, 4, 5, 678), None],
            "amount": pa.array([Decimal("12.50"), None], pa.decimal128(9, 2)),
            "ratio": [0.1 + 0.2, float("inf")],
            "is_paid": [True, False],
            "tags": [["a", "007"], []],
            "address": [{"zip": "01234", "floor": 2}, None],
        }
    )
    pq.write_table(table, tmp_path / "in.parquet")
    options = BulkOptions(top=1, keep_columns=True)
    for extension in ("parquet", "xlsx", "csv"):
        predict_file(labeller, tmp_path / "in.parquet", tmp_path / f"out.{extension}", options, print)
    output = pq.read_table(tmp_path / "out.parquet")
    assert output.column_names == ["row", *table.column_names, "rank", "label_id", "label_name", "score", "mentioned"]
    assert output.select(table.column_names).equals(table)
    for extension in ("xlsx", "csv"):
        row = read_rows(tmp_path / f"out.{extension}")[0]
        assert (row["id"], row["tags"], row["label_id"]) == (str(2**63 - 1), '["a","007"]', "baking")


def test_kept_columns_stay_aligned_across_batches_and_processes(trained_home, tmp_path):
    documents = [row | {"topic": row["labels"]} for row in generate_documents(3500, seed=3)]
    source = write_csv(tmp_path / "in.csv", documents)
    run_factorline(
        trained_home, "predict", "topics", source, "--top", 1, "--keep-columns", "--out", tmp_path / "out.jsonl"
    )
    output = read_rows(tmp_path / "out.jsonl")
    assert [(row["id"], row["text"], row["input_labels"]) for row in output] == [
        (row["id"], row["text"], row["labels"]) for row in documents
    ]
    assert sum(row["labels"][0]["id"] in row["topic"].split(";") for row in output) > 0.95 * len(output)


def test_a_users_columns_are_repeated_for_each_item(recommender, tmp_path):
    source = write_csv(tmp_path / "in.csv", [{"user_id": "007", "source": "mail"}, {"user_id": "7", "source": "web"}])
    predict_file(recommender, source, tmp_path / "out.parquet", KEEP_COLUMNS, print)
    assert [(row["user_id"], row["input_source"], row["rank"]) for row in read_rows(tmp_path / "out.parquet")] == [
        ("007", "mail", 1),
        ("007", "mail", 2),
        ("7", "web", 1),
        ("7", "web", 2),
    ]


def test_a_file_without_rows_gives_the_header(labeller, tmp_path):
    (tmp_path / "in.csv").write_text("text,note\n")
    predict_file(labeller, tmp_path / "in.csv", tmp_path / "out.parquet", KEEP_COLUMNS, print)
    assert pq.read_schema(tmp_path / "out.parquet").names[:4] == ["row", "text", "note", "id"]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["", "a", "A", "score", "Score", "input_score", "input_", "b"]), max_size=8))
def test_renamed_columns_are_distinct_and_other_names_are_unchanged(names):
    renamed = rename_input_columns(names, ["score"])
    keys = [name.casefold() for name in ["", "score", *renamed]]
    assert len(set(keys)) == len(keys)
    for index, name in enumerate(names):
        if name.casefold() not in ("", "score", *map(str.casefold, names[:index])):
            assert renamed[index] == name


@pytest.mark.long
def test_a_job_in_parts_keeps_columns_and_a_deletion_removes_its_result(home, labeller, tmp_path):
    source = write_csv(tmp_path / "in.csv", generate_documents(30, seed=5))
    predict_file(labeller, source, tmp_path / "expected.parquet", KEEP_COLUMNS, print)
    fields = {"top": "2", "format": "parquet", "keep_columns": "true"}
    with run_test_server(home) as server:
        for part_rows in ("100", "16"):
            response = server.post(
                "/admin/models/topics/predict",
                headers=ADMIN_HEADERS,
                files={"data": ("in.csv", source.read_bytes())},
                data=fields | {"part_rows": part_rows},
            )
            job = response.json()["job"]
            assert server.wait_for_job(job)["state"] == "succeeded"
            url = f"/admin/jobs/{job}/result"
            (tmp_path / "actual.parquet").write_bytes(server.get(url, headers=ADMIN_HEADERS).content)
            assert read_rows(tmp_path / "actual.parquet") == read_rows(tmp_path / "expected.parquet")
        deletion = {"texts": [generate_documents(1, seed=5)[0]["text"]]}
        server.post("/admin/models/topics/forget", headers=ADMIN_HEADERS, json=deletion).raise_for_status()
        wait_until(lambda: server.get(url, headers=ADMIN_HEADERS).status_code == 404, timeout=30)


@pytest.mark.parametrize("extension", ["jsonl", "csv", "parquet", "xlsx"])
def test_a_tables_contributions_add_up_in_every_format(predictor, tmp_path, extension):
    bills = generate_bills(4)
    output_path = tmp_path / f"out.{extension}"
    predict_file(predictor, write_csv(tmp_path / "in.csv", bills), output_path, BulkOptions(explain=True), print)
    expected = predictor.score(bills, explain=True)["contributions"]
    for row, expected_contributions in zip(read_rows(output_path), expected, strict=True):
        contributions = row.get("contributions") or {
            name: float(row[f"contribution_{name}"]) for name in predictor.columns
        }
        assert contributions == pytest.approx(expected_contributions)
        assert float(row["baseline"]) + sum(contributions.values()) == pytest.approx(float(row["score"]), abs=1e-4)


def test_evidence_is_refused_in_a_table_format(labeller, tmp_path):
    with pytest.raises(InputError, match="cannot hold --explain"):
        predict_file(labeller, tmp_path / "in.csv", tmp_path / "out.csv", BulkOptions(explain=True), print)
