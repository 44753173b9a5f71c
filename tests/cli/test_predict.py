import csv
import json
import os
import signal
import subprocess
import sys

import pytest

from factorline import bulk, load
from factorline.settings import ReaderOptions
from file_builders import create_pdf, create_xlsx
from support import (
    TOPICS,
    generate_bills,
    generate_documents,
    run_factorline,
    shuffle_labels,
    start_factorline,
    wait_until,
    write_csv,
)


@pytest.fixture
def documents(tmp_path):
    rows = [{"id": id, "text": words} for id, words in TOPICS.items()]
    return write_csv(tmp_path / "documents.csv", [*rows, {"id": "blank", "text": ""}])


def test_predict_returns_the_same_results_as_the_server(trained_home, documents, server):
    output = run_factorline(trained_home, "predict", "topics", documents, "--top", 3, "--threshold", 0.001, "--explain")
    with documents.open(encoding="utf-8") as file:
        body = {"documents": list(csv.DictReader(file)), "top": 3, "threshold": 0.001, "explain": True}
    results = list(map(json.loads, output.stdout.splitlines()))
    assert results == server.post("/v1/models/topics/label", json=body).json()["results"]
    assert [result["id"] for result in results] == [*TOPICS, "blank"]


def test_a_version_directory_needs_no_home(trained_home, documents, tmp_path):
    directory = trained_home / "models/topics/versions/1"
    out = tmp_path / "out.csv"
    run_factorline(tmp_path / "no-home", "predict", directory, documents, "--top", 1, "--out", out)
    with out.open(encoding="utf-8-sig") as file:
        assert [row["label_id"] for row in csv.DictReader(file)] == [*TOPICS, ""]
    assert "no home at" in run_factorline(tmp_path / "no-home", "predict", "topics", documents, status=1).stderr
    assert not (tmp_path / "no-home").exists()


def test_a_closed_output_pipe_prints_no_error(trained_home, topics_file):
    with start_factorline(
        trained_home, "predict", "topics", topics_file, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        assert json.loads(run.stdout.readline())["id"] == "0-0"
        run.stdout.close()
        assert run.stderr.read() == ""


def test_sigterm_keeps_the_old_output_and_leaves_no_partial_file(trained_home, tmp_path):
    rows = write_csv(tmp_path / "long.csv", generate_documents(4000) * 10)
    out = tmp_path / "out" / "labels.jsonl"
    out.parent.mkdir()
    out.write_text("old")
    options = {"variables": {"TMPDIR": str(out.parent)}, "stderr": subprocess.PIPE, "start_new_session": True}
    with start_factorline(trained_home, "predict", "topics", rows, "--explain", "--out", out, **options) as run:
        wait_until(lambda: any(draft.stat().st_size for draft in out.parent.glob(".*")))
        run.terminate()  # As `timeout` does: first the command, and then its group.
        os.killpg(run.pid, signal.SIGTERM)
        assert run.stderr.read() == ""
    assert run.returncode == 128 + signal.SIGTERM
    assert list(out.parent.iterdir()) == [out]
    assert out.read_text() == "old"


def test_invalid_input_gets_a_specific_error_and_loses_no_data(trained_home, documents, tmp_path):
    before = documents.read_bytes()
    for arguments, cause in [
        (["other", documents], "The models are: topics"),
        (["topics", tmp_path / "missing.csv"], "missing.csv"),
        ([tmp_path, documents], "manifest.json is missing"),
        (["topics", documents, "--out", documents], "overwrite the input"),
        (["topics", documents, "--explain", "--out", tmp_path / "out.csv"], ".jsonl"),
    ]:
        assert cause in run_factorline(trained_home, "predict", *arguments, status=1).stderr
    assert documents.read_bytes() == before


def test_evaluate_distinguishes_true_labels_from_shuffled_ones(trained_home, tmp_path):
    rows = generate_documents(200, seed=9)
    true = write_csv(tmp_path / "true.csv", rows)
    noise = write_csv(tmp_path / "noise.csv", shuffle_labels(rows))
    reports = [
        json.loads(run_factorline(trained_home, "evaluate", "topics", f, "--json").stdout) for f in (true, noise)
    ]
    assert reports[0]["metrics"]["p@1"] > 0.9 > 0.4 > reports[1]["metrics"]["p@1"]
    assert "nDCG" in run_factorline(trained_home, "evaluate", "topics", true).stdout


def test_documents_in_files_and_one_that_cannot_be_read(trained_home, tmp_path):
    directory = tmp_path / "post"
    directory.mkdir()
    (directory / "a.pdf").write_bytes(create_pdf([TOPICS["baking"]]))
    (directory / "scan.pdf").write_bytes(create_pdf([]))
    page = tmp_path / "b.html"
    page.write_text(f"<p>{TOPICS['sailing']}")
    output = run_factorline(trained_home, "predict", "topics", directory, page, "--top", 1, "--device", "cpu")
    baking, scan, sailing = map(json.loads, output.stdout.splitlines())
    assert [result["labels"][0]["id"] for result in (baking, sailing)] == ["baking", "sailing"]
    assert (scan["id"], scan["labels"]) == (str(directory / "scan.pdf"), [])
    assert scan["error"] in output.stderr
    assert "OCR" in run_factorline(trained_home, "predict", "topics", directory / "scan.pdf", status=1).stderr


def test_the_parts_of_a_file_give_the_results_of_the_whole(trained_home, tmp_path):
    model = load(trained_home / "models/topics/versions/2")
    rows = [["Ads"], ['a "b"', "ID", "Text"], *([None, id, words] for id, words in TOPICS.items())]
    book = tmp_path / "ads.xlsx"
    book.write_bytes(create_xlsx(Ads=rows))

    def predict_top_labels(source):
        bulk.predict_file(model, source, tmp_path / "out", bulk.BulkOptions(top=1), print)
        return [
            (result["id"], result["labels"][0]["id"])
            for result in map(json.loads, (tmp_path / "out").read_bytes().splitlines())
        ]

    parts = bulk.split_file(model, book, ReaderOptions(), tmp_path, 3, print)
    assert len(parts) == 3
    assert (
        [result for part in parts for result in predict_top_labels(part)]
        == predict_top_labels(book)
        == [(id, id) for id in TOPICS]
    )


def test_a_named_model_applies_catalogue_edits(home, documents):
    run_factorline(home, "catalog", "hide", "topics", "baking")
    test = write_csv(documents.with_name("test.csv"), [{"text": TOPICS["baking"], "labels": "baking"}])
    assert json.loads(run_factorline(home, "evaluate", "topics", test, "--json").stdout)["metrics"]["recall@10"] == 0
    output_lines = run_factorline(home, "predict", "topics", documents).stdout.splitlines()
    assert {label["id"] for line in output_lines for label in json.loads(line)["labels"]} == set(TOPICS) - {"baking"}


def test_a_long_file_gets_ordered_results_equal_to_single_row_results(trained_home, tmp_path):
    rows = [{"id": row["id"], "text": row["text"]} for row in generate_documents(4000, seed=3)]
    out = tmp_path / "out.csv"
    directory = trained_home / "models/topics/versions/1"
    model = load(directory)
    run_factorline(trained_home, "predict", directory, write_csv(tmp_path / "long.csv", rows), "--top", 1, "--out", out)
    with out.open(encoding="utf-8-sig") as file:
        written = list(csv.DictReader(file))
    assert [(int(line["row"]), line["id"]) for line in written] == list(enumerate((row["id"] for row in rows), 1))
    for row, line in list(zip(rows, written, strict=True))[::97]:
        (best,) = model.label([row], top=1)["results"][0]["labels"]
        assert (line["label_id"], float(line["score"])) == (best["id"], best["score"])


def test_a_table_is_scored_without_importing_faiss(bills_home, tmp_path):
    rows = write_csv(tmp_path / "rows.csv", generate_bills(1))
    script = "import sys; from factorline_cli.main import app; app(standalone_mode=False); print(*sys.modules)"
    command = [sys.executable, "-c", script, "predict", bills_home / "models/bills/versions/1", rows]
    result_line, modules = subprocess.check_output(command, text=True).splitlines()
    assert "score" in json.loads(result_line)
    assert "faiss" not in modules.split()
