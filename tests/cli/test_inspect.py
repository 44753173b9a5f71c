import json
import subprocess
import sys

import pytest

from factorline.errors import InputError
from factorline.settings import Settings
from factorline_training.inspection import inspect_sources
from support import ITEMS, USERS, generate_bills, run_factorline, write_csv, write_shop_files


def get_column_roles(file):
    return {column["name"]: column["role"] for column in file["columns"]}


def test_the_command_shows_columns_counts_and_warnings(tmp_path):
    path = tmp_path / "ads.csv"
    path.write_text("Ads\nTitle;Tags;Pay\n\x1b[31mBaker;SQL|ovens;1\nClerk;sql;2\n;sql;3\n")
    shown = run_factorline(tmp_path / "home", "inspect", path).stdout
    for words in ("Task label: documents 2", "csv, 3 rows", "unused", "skipped 1 of 3 rows", "'sql as SQL'"):
        assert words in shown
    assert "\x1b" not in shown
    assert not (tmp_path / "home").exists()
    assert json.loads(run_factorline(tmp_path / "home", "inspect", path, "--json").stdout)["counts"]["labels"] == 2


def test_a_log_with_its_side_tables(tmp_path):
    pairs, items, users = write_shop_files(tmp_path)
    inspection = inspect_sources([pairs], {"items": items, "users": users}, Settings())
    assert inspection["task"] == "recommend"
    assert inspection["counts"] == {
        "rows": 8 * len(USERS),
        "users": len(USERS),
        "items": len(ITEMS),
        "pairs": 8 * len(USERS),
    }
    assert get_column_roles(inspection["files"][0]) == {"user_id": "user", "item_id": "item"}
    assert get_column_roles(inspection["files"][1]) == {
        "item_id": "item",
        "title": "text",
        "category": "category",
        "price": "number",
    }


def test_a_table_is_typed_and_refused_as_training_would(tmp_path):
    rows = generate_bills(100)
    rows[0]["total"] = ""
    settings = Settings(target="total", task="predict")
    inspection = inspect_sources([write_csv(tmp_path / "bills.csv", rows)], {}, settings)
    assert inspection["counts"] == {"rows": 99, "rows_without_target": 1, "inputs": 3}
    assert get_column_roles(inspection["files"][0]) == {
        "customer": "id",
        "product": "id",
        "guests": "number",
        "total": "target",
    }
    rows[5]["guests"] = "many"
    with pytest.raises(InputError, match=r"line 7.*many"):
        inspect_sources([write_csv(tmp_path / "bills.csv", rows)], {}, settings)


def test_a_vocabulary_alone(tmp_path):
    path = tmp_path / "subjects.tsv"
    path.write_text("<http://example.org/1>\tcats\n<http://example.org/2>\tdogs\n")
    inspection = inspect_sources([path], {}, Settings())
    assert (inspection["counts"]["labels"], inspection["files"][0]["role"]) == (2, "labels")


def test_inspecting_needs_no_torch_and_starts_no_process(tmp_path):
    script = """
import sys, psutil
from factorline_training.inspection import inspect_paths
for settings in ({}, {"task": "predict", "target": "item_id", "positive": "007"}):
    inspect_paths(sys.argv[1:], {}, settings)
print("torch" in sys.modules, psutil.Process().children())
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script, write_shop_files(tmp_path)[0]], text=True)
        == "False []\n"
    )


def test_inspecting_does_not_import_the_records(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("text,labels\none,a\ntwo,b\n")
    script = "import sys; from factorline_cli.main import app; app(standalone_mode=False); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, "inspect", path], text=True)
    assert "documents 2" in output
    assert not {"sqlalchemy", "faiss", "scipy", "pandas", "rich"} & set(output.split())


def test_a_terminal_that_lacks_a_character_gets_its_escape(tmp_path):
    path = write_csv(tmp_path / "ads.csv", [{"text": "Café", "labels": "a"}, {"text": "Tea", "labels": "b"}])
    assert (
        "Caf\\xe9" in run_factorline(tmp_path / "home", "inspect", path, variables={"PYTHONIOENCODING": "ascii"}).stdout
    )
