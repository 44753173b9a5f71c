import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factorline.errors import InputError
from factorline.io.examples import read_examples
from factorline.io.label_file import read_catalog
from factorline.io.texts import read_documents
from factorline.schema.label_entry import LabelEntry
from factorline.schema.lists import parse_list
from factorline.settings import ReaderOptions

CATALOG = [
    LabelEntry("s1", "Python", ("py", "snake")),
    LabelEntry("s2", "Research, development"),
    LabelEntry("s3", "Cobra", ("snake", "python")),
    LabelEntry("py", "Pyrotechnics"),
]


@pytest.fixture
def read(save):
    def read_contents(*contents, catalog=(), **layout):
        paths = [save(content, f"{number}.csv") for number, content in enumerate(contents, 1)]
        return read_examples(paths, ReaderOptions(**layout), catalog)

    return read_contents


def format_label_cells(cells):
    return "text,labels\n" + "".join(
        f'doc {i},"{cell.replace(chr(34), 2 * chr(34))}"\n' for i, cell in enumerate(cells)
    )


def test_usual_column_names_are_found_and_reported(read):
    examples = read("Document ID,Title,Description,Skills\n1,Analyst,Uses SQL,sql\n2,,Nurse,care\n")
    assert (examples.ids, examples.texts) == (["1", "2"], ["Analyst\nUses SQL", "Nurse"])
    assert examples.notes == ["1.csv: text from 'Title', 'Description'; labels from 'Skills'; ids from 'Document ID'."]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["a, b,a", " c "], [["a", "b"], ["c"]]),
        (["a;b;", "Smith, J; Doe, A"], [["a", "b"], ["Smith, J", "Doe, A"]]),
        (["a|b;c", "d"], [["a", "b;c"], ["d"]]),
        (["a,b"] * 30 + ["c;d,e"], [["a", "b"]] * 30 + [["c;d", "e"]]),
        (["Python (pandas, numpy), SQL", "a (b, c"], [["Python (pandas, numpy)", "SQL"], ["a (b", "c"]]),
        (['["a, b", " c", 7, null]', "['d', \"e's\"]"], [["a, b", "c", "7"], ["d", "e's"]]),
        (["['a' 'b']", "[c, d]", "[draft]"], [["a", "b"], ["c", "d"], ["draft"]]),
    ],
)
def test_ways_to_write_labels(read, cells, labels):
    assert read(format_label_cells(cells)).labels == labels


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text()))
def test_lists_as_json_and_python_write_them(values):
    assert parse_list(json.dumps(values)) == parse_list(repr(values)) == values


@pytest.mark.parametrize(("separator", "labels"), [("/", ["a,b", "c"]), ("none", ["a,b/c"])])
def test_a_named_separator(read, separator, labels):
    assert read(format_label_cells(["a,b/c"]), label_separator=separator).labels == [labels]


@pytest.mark.parametrize("with_ids", [True, False])
def test_one_row_per_label(with_ids):
    frame = pd.DataFrame({"id": list("12111"), "text": list("abaaa"), "label": ["x", "y", "R, D", "x", "z"]})
    examples = read_examples([frame if with_ids else frame.drop(columns="id")], ReaderOptions())
    assert (examples.texts, examples.labels) == (["a", "b"], [["x", "R, D", "z"], ["y"]])


def test_one_id_with_two_texts_loses_nothing(read):
    examples = read("id,text,labels\n1,a,x\n1,b,y\n")
    assert examples.texts == ["a", "b"]
    assert "ids used for different texts" in examples.notes[-1]


def test_a_newer_row_supersedes_by_id_only(read):
    examples = read("id,text,labels\n007,a,x\n7,b,x\n,c,x\n", "id,text,labels\n7,new,y\n,c,y\n")
    assert (examples.ids, examples.texts) == (["007", None, "7", None], ["a", "c", "new", "c"])
    assert examples.notes[-1].endswith("same id: 1.")


def test_an_inherited_layout_fits_a_later_plain_file(read):
    layout = {"id_column": "ref", "text_columns": ("ad",), "labels_column": "needs", "label_separator": "/"}
    examples = read("ref,ad,needs\n1,a,x/y\n", "id,text,labels\n2,b,CI/CD;z\n", **layout)
    assert (examples.ids, examples.labels) == (["1", "2"], [["x", "y"], ["CI/CD", "z"]])
    assert "no column 'ref', 'ad', 'needs'" in examples.notes[1]


def test_labels_match_the_catalog_by_id_then_name_then_synonym(read):
    cells = ["s1, PYTHON, py", "cobra, research, development, Rust", "snake", "Rust"]
    examples = read(format_label_cells(cells), catalog=CATALOG)
    assert examples.labels == [["s1", "py"], ["s3", "s2", "Rust"], ["snake"], ["Rust"]]
    assert "not in the label file, kept as they are: 1 (2 uses): 'Rust'" in examples.notes[-2]
    assert "several entries of the label file, kept as they are: 1 (1 uses): 'snake'" in examples.notes[-1]


def test_skipped_rows_are_counted_with_their_first_line(read):
    examples = read('text,labels\n"a\nb",x\n ,x\nc,\nd,[null]\n')
    assert examples.texts == ["a\nb"]
    assert examples.notes[-1] == (
        "1.csv: skipped 3 of 4 rows: 1 with no text (first on line 4) and 2 with no labels (first on line 5)."
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,labels\n", "0 rows"),
        ("[]", "0 rows"),
        ("text,labels\na,\nb,\n", r"no usable row among 2: 2 with no labels \(first on line 2\)"),
        ("ad,labels\na,x\n", "columns are 'ad', 'labels'.*--text-column"),
        ("text,needs\na,x\n", "columns are 'text', 'needs'.*--labels-column"),
        ("text,tags,skills\na,x,y\n", "'tags', 'skills' could each be the labels"),
        ('\n{"text": "a", "subjects": [{"score": 1}]}', "line 2: .*objects with no uri"),
    ],
)
def test_unusable_data_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_one_label_can_be_read_but_not_trained_on(read):
    read("text,labels\na,x\nb,y\n").require_several_labels()
    examples = read("text,labels\na,x\nb,x\n")
    with pytest.raises(InputError, match="All 2 examples have the same single label, 'x'"):
        examples.require_several_labels()


def test_documents_stream_one_for_each_row(save):
    texts = ["a\u2028b", "", None, "c\r\nd", "?!"]
    path = save("".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts))
    assert list(read_documents(path, ReaderOptions(id_column="ref"), 3)) == [
        [{"id": None, "text": text} for text in batch] for batch in (["a\u2028b", "", ""], ["c\r\nd", "?!"])
    ]


def test_reading_documents_reports_a_guessed_encoding(save):
    notes = []
    path = save("id,text\n007,Un développeur très motivé\n8,\n".encode("cp1252"))
    assert list(read_documents(path, ReaderOptions(), report_notice=notes.append)) == [
        [{"id": "007", "text": "Un développeur très motivé"}, {"id": "8", "text": ""}]
    ]
    assert "cp1252" in notes[0]


@pytest.mark.parametrize(
    ("content", "entries"),
    [
        (
            "ID,Name,Synonyms,Description\n007,Go,golang|go lang,Fast\n",
            [LabelEntry("007", "Go", ("golang", "go lang"), "Fast")],
        ),
        ("name\nResearch, development\n\nC#\n", [LabelEntry(name, name) for name in ("Research, development", "C#")]),
        ('{"id": 7, "synonyms": ["a, b"]}', [LabelEntry("7", "7", ("a, b",))]),
    ],
)
def test_label_files(save, content, entries):
    assert read_catalog(save(content), ReaderOptions(id_column="ref")) == entries


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,name\n1,a\n2,b\n1,c\n", "line 4 repeats the id '1' of line 2"),
        ("id,description\n,a\n", "line 2 has neither an id nor a name"),
        ("a,description\n1,2\n", "no 'id' or 'name' column"),
    ],
)
def test_bad_label_files(save, content, message):
    with pytest.raises(InputError, match=message):
        read_catalog(save(content), ReaderOptions())
