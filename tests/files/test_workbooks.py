from datetime import date, datetime
from pathlib import Path

import pytest

from factorline.errors import InputError
from factorline.io.events import read_events
from factorline.io.examples import read_examples
from factorline.io.label_file import read_catalog
from factorline.io.table import open_table
from factorline.job_config import DialectPath
from factorline.settings import ReaderOptions
from file_builders import create_xlsx, create_zip

ROWS = [["id", "text", "labels"], [1, "one", "a"], [2, "two", "b"]]


def test_cells_become_what_a_clean_csv_holds(save):
    values = [7, "007", 2.5, 10**16, True, date(2024, 2, 1), datetime(2024, 2, 1, 8, 30), "#N/A", "two\nlines"]
    rows = [[], [None, "Export of May"], [], [None, "ID ", "Text"], *([None, value, "t"] for value in values)]
    with open_table(save(create_xlsx(Data=rows), "no-extension"), expected=["id", "text"]) as table:
        assert table.read_columns(["ID"]) == [
            ["7", "007", "2.5", "10000000000000000", "true", "2024-02-01", "2024-02-01 08:30:00", None, "two\nlines"]
        ]
        assert table.locate_row(1) == "row 6"
        notes = " ".join(table.notes)
    assert "header is on row 4" in notes
    assert "rounds: 1 (first on row 8)" in notes
    assert "read as blank: 1 (first on row 12)" in notes


def test_days_and_times_of_day_mix_in_one_column(save):
    rows = [["user", "item", "time"], [1, 7, datetime(1970, 1, 2)], [1, 8, datetime(1970, 1, 2, 12)]]
    events = read_events([save(create_xlsx(Log=rows))], ReaderOptions())
    assert (events.items.values, events.days.tolist()) == (["7", "8"], [1, 1.5])


def test_a_text_merged_over_its_labels_belongs_to_each(save):
    rows = [["text", "label"], ["one", "a"], [None, "b"], ["two", "c"]]
    examples = read_examples([save(create_xlsx(lambda book: book["S"].merge_cells("A2:A3"), S=rows))], ReaderOptions())
    assert (examples.texts, examples.labels) == (["one", "two"], [["a", "b"], ["c"]])


def test_notes_and_hidden_sheets_are_passed_over(save):
    content = create_xlsx(
        lambda book: setattr(book["Old"], "sheet_state", "hidden"), Notes=[["Read me"]], Old=ROWS, Ads=ROWS
    )
    assert "read the sheet 'Ads'" in read_examples([save(content)], ReaderOptions()).notes[0]


def test_ambiguous_sheets_need_the_setting_and_each_file_keeps_its_own(save):
    path = save(create_xlsx(May=ROWS, June=[ROWS[0], [3, "three", "c"]], Labels=[["id", "name"], ["c", "Sea"]]))
    with pytest.raises(InputError, match=r"'May', 'June' could each.*--sheet"):
        read_examples([path], ReaderOptions())
    with pytest.raises(InputError, match=r"no sheet 'July'.*'May', 'June'"):
        read_examples([path], ReaderOptions(sheet="July"))
    june = ReaderOptions(sheet="june")
    assert read_examples([DialectPath(path, {"sheet": "May"}), path], june).texts == ["one", "two", "three"]
    assert [entry.name for entry in read_catalog(path, june)] == ["Sea"]


def create_ods(**sheets):
    """Each sheet is the XML of its rows."""
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    tables = "".join(f'<table:table table:name="{name}">{rows}</table:table>' for name, rows in sheets.items())
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
        "content.xml": f"<office:document-content {spaces}><office:body><office:spreadsheet>{tables}"
        "</office:spreadsheet></office:body></office:document-content>",
    }
    return create_zip(members)


def create_ods_cell(text, row_span=1):
    attributes = f'office:value-type="string" table:number-rows-spanned="{row_span}"'
    return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"


def test_ods(save):
    rows = "".join(f"<table:table-row>{''.join(map(create_ods_cell, row))}</table:table-row>" for row in ROWS)
    assert read_examples([save(create_ods(S=rows))], ReaderOptions()).labels == [["a"], ["b"]]


def test_a_merged_ods_cell_belongs_to_each_of_its_rows(save):
    empty_cells = '<table:table-cell table:number-columns-repeated="2"/>'
    empty_rows = f'<table:table-row table:number-rows-repeated="3">{empty_cells}</table:table-row>'
    cells_by_row = [
        create_ods_cell("text") + create_ods_cell("label"),
        create_ods_cell("one", row_span=2) + create_ods_cell("a"),
        "<table:covered-table-cell/>" + create_ods_cell("b"),
        create_ods_cell("two") + create_ods_cell("c"),
    ]
    rows = "".join(f"<table:table-row>{empty_cells}{cells}</table:table-row>" for cells in cells_by_row)
    notes = f"<table:table-row>{create_ods_cell('Read me', row_span=9)}</table:table-row>"
    examples = read_examples([save(create_ods(Notes=notes, Examples=empty_rows + rows))], ReaderOptions())
    assert (examples.texts, examples.labels) == (["one", "two"], [["a", "b"], ["c"]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: create_xlsx(lambda book: book["S"].cell(1_048_576, 16_384, "far"), S=ROWS),
            "limit|damaged",
        ),
        (lambda: create_xlsx(S=ROWS)[:-40], "damaged or incomplete"),
        (lambda: create_zip({"xl/workbook.xml": "<"}), "damaged"),
        (lambda: b"\xd0\xcf\x11\xe0 and no more", "damaged"),
        (lambda: create_xlsx(S=[]), "is empty"),
    ],
)
def test_bad_workbooks_are_refused(save, make, message):
    with pytest.raises(InputError, match=rf"book\.xlsx.*({message})"):
        read_examples([save(make(), "book.xlsx")], ReaderOptions())


def test_xls():
    """xlwt wrote the file: a sheet of notes, a title row, a merged cell, a date, a truth value and an error."""
    with open_table(Path(__file__).with_name("ads.xls"), expected=["id", "text"]) as table:
        assert dict(zip(table.columns, table.read_columns(table.columns), strict=True)) == {
            "id": ["7", "7", "007"],
            "text": ["Café chef", "Café chef", "Spy"],
            "label": ["cooking", "true", "2.5"],
            "posted": ["2024-02-01", None, None],
        }
        assert table.locate_row(2) == "row 6"
        assert "read as blank: 1 (first on row 6)" in " ".join(table.notes)
