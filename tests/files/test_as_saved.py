"""Every way of saving a table gives each reader what the clean file gives it."""

import csv
import io
import json

import pytest

from factorline.errors import InputError
from factorline.io.events import read_events
from factorline.io.examples import read_examples
from factorline.io.label_file import read_catalog
from factorline.io.queries import open_queries
from factorline.io.side_table import read_side_table
from factorline.io.texts import read_documents
from factorline.settings import ReaderOptions
from file_builders import create_xlsx, create_zip


def load_examples(path):
    found = read_examples([path], ReaderOptions())
    return found.ids, found.texts, found.labels


def load_events(path):
    found = read_events([path], ReaderOptions())
    return found.users.values, found.items.values, found.items.codes.tolist(), found.amounts.tolist()


def load_items(path):
    found = read_side_table(path, "item", ReaderOptions())
    return found.ids, {name.lower(): cells for name, cells in found.columns.items() if name}


def load_queries(path):
    with open_queries(path, ReaderOptions()) as found:
        return [(row["user_id"], row["history"]) for batch in found.read_batches(9) for row in batch]


SAMPLES = {
    load_examples: [["id", "text", "labels"], ["007", "Café cook, nights", "food; work"], ["7", 'A "big" job', "work"]],
    load_events: [["user_id", "item_id", "weight"], ["Åsa", "007", 1.5], ["Åsa", "7", 1200.25], ["NA", "7", 2]],
    load_items: [["item_id", "title"], ["007", "Tent für zwei, blue"], ["7", "Rake"]],
    load_queries: [["user_id", "history"], ["Åsa", "007|7"], ["NA", "7"]],
    lambda path: read_catalog(path, ReaderOptions()): [
        ["id", "name", "synonyms"],
        ["007", "Café", "a|b"],
        ["7", "Tea", ""],
    ],
    lambda path: list(read_documents(path, ReaderOptions())): [
        ["id", "text"],
        ["007", "Café cook, nights"],
        ["7", "Clerk"],
    ],
}


def format_delimited(rows, **dialect):
    csv.writer(out := io.StringIO(), **dialect).writerows(rows)
    return out.getvalue()


def format_european_csv(rows):
    commas = [[str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows]
    return format_delimited(commas, delimiter=";").encode("cp1252")


def add_title_rows(rows):
    """Titles, a header in capitals, empty rows and an empty column."""
    header, first, *others = ([*row, ""] for row in rows)
    return [["Export"], ["Made:", "2024-05-01"], [], [name.upper() for name in header], first, [], *others, [""] * 3]


FILE_VARIANTS = {
    "continental": format_european_csv,
    "unicode-text": lambda rows: format_delimited(rows, delimiter="\t").encode("utf-16"),
    "decorated": lambda rows: format_delimited(add_title_rows(rows)),
    "reversed": lambda rows: format_delimited([row[::-1] for row in rows], quoting=csv.QUOTE_ALL, lineterminator="\r"),
    "json": lambda rows: json.dumps([dict(zip(rows[0], row, strict=True)) for row in rows[1:]], indent=1),
    "workbook": lambda rows: create_xlsx(Notes=[["Read me"], ["Ask before you edit"]], Data=add_title_rows(rows)),
    "zip": lambda rows: create_zip({"export/data.csv": format_delimited(rows), "__MACOSX/._data.csv": "\0"}),
}


@pytest.mark.parametrize("way", FILE_VARIANTS)
@pytest.mark.parametrize("read", SAMPLES, ids=["examples", "events", "items", "queries", "labels", "documents"])
def test_the_same_result_as_from_a_clean_file(save, read, way):
    assert read(save(FILE_VARIANTS[way](SAMPLES[read]))) == read(save(format_delimited(SAMPLES[read]), "clean.csv"))


def test_a_row_of_totals_is_no_item_and_no_label(save):
    assert load_items(save("item_id,price\na,1\nb,2\nTotal,3\n"))[0] == ["a", "b"]
    assert [entry.id for entry in read_catalog(save("id,name,uses\na,A,1\nTotal,,1\n"), ReaderOptions())] == ["a"]
    assert [entry.id for entry in read_catalog(save("name\nShell\nTotal\n"), ReaderOptions())] == ["Shell", "Total"]


def test_a_row_for_each_label_with_the_text_written_once_or_spaced_otherwise(save):
    content = "id,text,label\n1,a cook,food\n1,,work\n1,a\xa0cook ,nights\n2,,lost\n"
    assert load_examples(save(content)) == (["1"], ["a cook"], [["food", "work", "nights"]])


def test_labels_that_look_the_same_are_one_and_near_ones_are_reported(save):
    found = read_examples([save("text,labels\na,café work|SQL\nb,cafe\u0301\xa0work|sql.\n")], ReaderOptions())
    assert found.labels == [["café work", "SQL"], ["café work", "sql."]]
    assert "stay apart: 'SQL', 'sql.'" in found.notes[-1]


def test_fasttext_with_old_line_ends(save):
    assert load_examples(save("__label__a one\r__label__b two\r"))[1:] == (["one", "two"], [["a"], ["b"]])


def test_a_code_fence_is_refused_by_its_line(save):
    with pytest.raises(InputError, match="line 4"):
        load_examples(save("```csv\ntext,labels\na,b\n```\n"))
