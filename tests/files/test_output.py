import csv
import json

import pyarrow.parquet
import pytest
from python_calamine import CalamineWorkbook

from factorline.errors import InputError
from factorline.io import table_writers
from factorline.io.output import write_results

LABEL = {"id": "-x", "name": " @SUM(A1)", "score": 0.5, "mentioned": True}
RESULTS = [{"id": '=1+1;"a"\u2028', "labels": [LABEL]}, {"id": None, "labels": []}]
BATCHES = [RESULTS[:1], RESULTS[1:]]


def test_json_lines_go_to_standard_output_or_a_file(tmp_path, capsys):
    write_results(BATCHES, None)
    write_results(BATCHES, out := tmp_path / "out.jsonl")
    for text in capsys.readouterr().out, out.read_text():
        assert [json.loads(line) for line in text.splitlines()] == RESULTS


def test_csv_keeps_formulas_as_text(tmp_path):
    write_results(BATCHES, out := tmp_path / "out.CSV")
    with out.open(encoding="utf-8-sig", newline="") as stream:
        assert list(csv.reader(stream)) == [
            ["row", "id", "rank", "label_id", "label_name", "score", "mentioned"],
            ["1", '\'=1+1;"a"\u2028', "1", "'-x", "' @SUM(A1)", "0.5", "1"],
            ["2", "", "", "", "", "", ""],
        ]


@pytest.mark.parametrize(
    ("kind", "results", "rows"),
    [
        (
            "items",
            [
                {"id": "=u", "source": "personal", "items": [{"id": "+a", "score": -0.5}, {"id": "b", "score": -1.0}]},
                {"id": None, "source": "popular", "items": []},
            ],
            [
                "row,id,source,rank,item_id,score",
                "1,'=u,personal,1,'+a,-0.5",
                "1,'=u,personal,2,b,-1.0",
                "2,,popular,,,",
            ],
        ),
        ("score", [{"score": -2.5}, {"score": None}], ["row,score", "1,-2.5", "2,"]),
    ],
)
def test_items_and_scores_have_their_own_csv_columns(tmp_path, kind, results, rows):
    write_results([results[:1], results[1:]], out := tmp_path / "out.csv", kind)
    with out.open(encoding="utf-8-sig", newline="") as stream:
        assert list(map(",".join, csv.reader(stream))) == rows


def test_a_failure_half_way_leaves_the_old_file(save, tmp_path):
    def generate_batches():
        yield RESULTS
        raise InputError("bad row")

    out = save("old", "out.jsonl")
    with pytest.raises(InputError, match="bad row"):
        write_results(generate_batches(), out)
    assert (out.read_text(), list(tmp_path.iterdir())) == ("old", [out])


def test_replacing_keeps_links_and_permissions(save, tmp_path):
    (target := save("old", "target")).chmod(0o600)
    (link := tmp_path / "link").symlink_to(target)
    write_results(BATCHES, link)
    assert (target.read_text().count("\n"), target.stat().st_mode & 0o777) == (2, 0o600)


def test_a_missing_directory_is_named(tmp_path):
    with pytest.raises(InputError, match=r"Cannot write .*No such file"):
        write_results(BATCHES, tmp_path / "gone" / "out.csv")


UNUSUAL_IDS = ["007", "1e5", "=1+1", "-5", "#N/A", " a\r\nb ", "_x0041_", "bell\x07", "2024-01-02", "9" * 20, "日本😀"]


def read_rows(path):
    """Read with libraries other than the writers'."""
    if path.suffix == ".parquet":
        table = pyarrow.parquet.read_table(path)
        return [table.column_names, *[list(row.values()) for row in table.to_pylist()]]
    rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    return [[None if value == "" else value for value in row] for row in rows]


@pytest.mark.parametrize("extension", ["parquet", "xlsx"])
def test_binary_formats_keep_ids_unchanged(tmp_path, extension):
    results = [{"id": id, "labels": [LABEL | {"id": id}]} for id in UNUSUAL_IDS]
    path = tmp_path / f"out.{extension}"
    write_results([results, [{"id": None, "labels": []}]], path)
    assert read_rows(path) == [
        ["row", "id", "rank", "label_id", "label_name", "score", "mentioned"],
        *[[number, id, 1, id, LABEL["name"], 0.5, 1] for number, id in enumerate(UNUSUAL_IDS, 1)],
        [len(UNUSUAL_IDS) + 1, *[None] * 6],
    ]
    write_results([], path, "score")
    assert read_rows(path) == [["row", "score"]]


def test_xlsx_limits_are_errors_that_leave_no_file(tmp_path, monkeypatch):
    path = tmp_path / "out.xlsx"
    with pytest.raises(InputError, match="32,767 characters, and column 'id' of row 2 has 32,768"):
        write_results([[{"id": "😀" * 16_384, "labels": []}]], path)
    monkeypatch.setattr(table_writers, "MAX_XLSX_ROWS", 3)
    with pytest.raises(InputError, match="at most 3 rows"):
        write_results([[{"score": 1.0}] * 3], path, "score")
    assert list(tmp_path.iterdir()) == []
    write_results([[{"score": 1.0}] * 2], path, "score")
    assert len(read_rows(path)) == 3


@pytest.mark.parametrize("name", ["out.json", "out.tsv", "out.xls", "out.csv.gz"])
def test_an_unsupported_extension_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="is not supported"):
        write_results(BATCHES, tmp_path / name)
    assert list(tmp_path.iterdir()) == []
