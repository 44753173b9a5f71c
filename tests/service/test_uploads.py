"""Documents sent to the label route, and files sent for a preview."""

import pytest

from file_builders import create_docx, create_pdf, create_xlsx
from support import ADMIN_HEADERS, get_problem_detail

LABEL = "/v1/models/topics/label"
BAKING = "flour yeast dough"


def test_files_are_labelled_as_their_texts_are(server):
    contents = {
        "a.pdf": create_pdf([BAKING]),
        "b.docx": create_docx(BAKING),
        "c.html": f"<p>{BAKING}",
        "Åsa.txt": BAKING,
    }
    files = [("file", part) for part in (contents | {"scan.pdf": create_pdf([])}).items()]
    result = server.post(LABEL, files=files, data={"top": 2, "explain": "true"}).raise_for_status().json()
    *results, scan = result.pop("results")
    expected = server.post_label_texts(BAKING, top=2, explain=True)
    (text_result,) = expected.pop("results")
    assert results == [text_result | {"id": name, "text": BAKING} for name in contents]
    assert (scan["labels"], "OCR" in scan["error"]) == ([], True)
    assert result == expected
    assert set(server.post(LABEL, files=files[:1]).json()["results"][0]) == {"id", "labels"}


@pytest.mark.parametrize(
    ("form", "expected_message"),
    [
        ({"files": {"file": ("scan.pdf", create_pdf([]))}}, "scan.pdf has no text"),
        ({"files": {"file": ("cut.pdf", create_pdf(["a"])[:60])}}, "damaged"),
        ({"files": {"document": ("a.txt", "a")}}, "named `file`"),
        ({"files": {"file": (None, "a.txt")}}, "file=@"),
        ({"files": {"file": ("a.txt", "a")}, "data": {"top": 0}}, "top"),
    ],
)
def test_invalid_uploads_are_rejected(server, form, expected_message):
    assert expected_message in get_problem_detail(server.post(LABEL, **form), 422)
    assert server.post_label_texts(BAKING)["results"][0]["labels"][0]["id"] == "baking"


def test_a_preview_says_how_a_workbook_is_read_or_which_setting_it_needs(server):
    rows = [["Title", "Tags", "Salary"], ["Baker", "flour; ovens", 7], ["Sailor", "knots", None]]
    files = {"data": ("../jobs.xlsx", create_xlsx(May=rows, June=rows))}
    assert server.post("/admin/inspect", files=files).status_code == 401
    assert "--sheet" in get_problem_detail(server.post("/admin/inspect", files=files, headers=ADMIN_HEADERS), 422)
    inspection = (
        server.post("/admin/inspect", files=files, data={"sheet": "June"}, headers=ADMIN_HEADERS)
        .raise_for_status()
        .json()
    )
    (file,) = inspection["files"]
    assert (inspection["task"], inspection["counts"]["labels"], file["name"], file["rows"]) == (
        "label",
        3,
        "jobs.xlsx",
        2,
    )
    assert [column["role"] for column in file["columns"]] == ["text", "labels", "unused"]
    assert file["sample"][0] == {"Title": "Baker", "Tags": "flour; ovens", "Salary": "7"}
