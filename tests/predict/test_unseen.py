from factorline import load
from factorline.bulk import BulkOptions, predict_file
from support import write_csv


def test_a_file_of_rows_gets_a_note_of_its_unseen_values(bills_home, tmp_path):
    rows = [{"customer": "007", "product": product, "guests": 2} for product in ("toys", "boats", "boats")]
    model, notes = load(bills_home / "models/bills/versions/1"), []
    predict_file(model, write_csv(tmp_path / "rows.csv", rows), tmp_path / "out.jsonl", BulkOptions(), notes.append)
    assert notes == ["Not known to the model: product: 'boats'."]
