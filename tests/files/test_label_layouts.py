"""The ways in which spreadsheets, data sets and annotation tools store a document's labels."""

import json
from itertools import combinations

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factorline.errors import InputError
from factorline.io.examples import read_examples
from factorline.io.joined_labels import split_combinations
from factorline.io.table import open_table
from factorline.schema.label_entry import NULL_LABEL_ID, LabelEntry
from factorline.settings import ReaderOptions
from factorline_service.feedback.file_erasure import find_subject_columns

LABELS = ["sql", "C#", "machine learning", "go"]
LABEL_LISTS = [list(labels) for size in (1, 1, 2, 3) for labels in combinations(LABELS, size)]
NEGATIVE = [NULL_LABEL_ID]


def read_cells(cells, catalog=(), **options):
    frame = pd.DataFrame({"text": [f"text {row}" for row in range(len(cells))], "tags": cells})
    return read_examples([frame], ReaderOptions(**options), catalog)


@pytest.fixture
def read_rows(save):
    def read_json_lines(rows, **options):
        return read_examples([save("\n".join(map(json.dumps, rows)), "rows.jsonl")], ReaderOptions(**options))

    return read_json_lines


@pytest.mark.parametrize(
    ("prefix", "joiner", "suffix"),
    [
        ("<", "><", ">"),
        ("<", "> <", ">"),
        ("[", "][", "]"),
        ("(", "), (", ")"),
        ("{", ",", "}"),
        ("[", "; ", "]"),
        ("[", " ", "]"),
        ("|", "|", "|"),
        *(("", joiner, "") for joiner in (" ", "\t", "/", " / ", " + ", " & ", " and ", "::", " - ", "、")),
    ],
)
def test_joined_labels_are_split(prefix, joiner, suffix):
    examples = read_cells([prefix + joiner.join(labels) + suffix for labels in LABEL_LISTS])
    assert examples.labels == LABEL_LISTS


@pytest.mark.parametrize(
    "classes",
    [
        ["machine learning", "deep learning", "machine vision", "C#", "C", "CI/CD"],
        ["positive", "very positive", "negative", "very negative"],
        ["1", "2", "1.1", "1.2", "2.1", "2.2"],
        ["sport", "news", *(f"{parent}/{child}" for parent in ("sport", "news") for child in "abcdefgh")],
        [f"{noun} {verb}" for noun in ("card", "transfer", "account", "top up") for verb in ("lost", "fee", "late")],
        ["<18", "18-65", ">65", "other (please specify)"],
    ],
)
def test_phrases_stay_whole(classes):
    assert read_cells(classes * 3).labels == [[name] for name in classes * 3]


def test_probable_combinations_stop_training_until_the_option_decides():
    cells = [" ".join(tags) for tags in combinations(["red", "green", "blue", "cyan", "pink", "gold"], 3)]
    with pytest.raises(InputError, match=r"seem to join several labels\. Pass --label-separator ' '"):
        read_cells(cells)
    assert read_cells(cells, label_separator=" ").labels[0] == ["red", "green", "blue"]
    assert read_cells(cells, label_separator="none").labels[0] == ["red green blue"]


def test_known_labels_decide_in_a_small_file():
    catalog = [LabelEntry(label, label) for label in [*LABELS, "go sql", "<b>"]]
    assert read_cells(["machine learning sql", "go sql"], catalog).labels == [["machine learning", "sql"], ["go sql"]]
    assert read_cells(["<b>", "<go><sql>"], catalog).labels == [["<b>"], ["go", "sql"]]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.text("ab #/", max_size=6), min_size=1, max_size=9))
def test_splitting_loses_no_letter(cells):
    rewritten = split_combinations(cells, {"a", "b"}.__contains__, "file")
    for cell, new_cell in zip(cells, rewritten.cells if rewritten else cells, strict=True):
        assert list(filter(str.isalpha, new_cell)) == list(filter(str.isalpha, cell))


@pytest.mark.parametrize("template", ["[{}, {}, {}]", "[{} {} {}]", "[{}. {}. {}.]", "({}.0, {}.0, {}.00)"])
def test_vectors_of_flags_have_one_label_for_each_position(template):
    cells = [template.format(*flags) for flags in ((0, 1, 0), (1, 0, 1), (0, 0, 0))]
    assert read_cells(cells).labels == [["1"], ["0", "2"], NEGATIVE]
    assert read_cells(cells, [LabelEntry(name, name) for name in "xyz"]).labels == [["y"], ["x", "z"], NEGATIVE]


def test_lists_of_numeric_ids_are_not_vectors():
    assert read_cells(["[0, 1]", "[1]", "[0]"]).labels == [["0", "1"], ["1"], ["0"]]
    assert read_cells(["[0, 1]", "[10, 1]"]).labels == [["0", "1"], ["10", "1"]]


def test_indicator_columns_are_labels(save):
    path = save("id,comment_text,votes,toxic,spam\na,one,7,1,0\nb,two,0,TRUE,1\nc,three,1,0,0\nd,four,1,,\n")
    examples = read_examples([path], ReaderOptions())
    assert examples.labels == [["toxic"], ["toxic", "spam"], NEGATIVE]
    assert "labels from the 0/1 columns 'toxic', 'spam'" in examples.notes[0]
    with open_table(path) as table:
        assert find_subject_columns(table, ReaderOptions())["text"] == ["comment_text"]


def test_a_stray_value_in_an_indicator_column_is_named(save):
    path = save("text,toxic,spam\n" + "a,0,1\n" * 30 + "b,#N/A,0\n")
    with pytest.raises(InputError, match="line 32: '#n/a' in the label column 'toxic' is not 0 or 1"):
        read_examples([path], ReaderOptions())


def test_a_label_that_never_occurs_alone_stops_training():
    with pytest.raises(InputError, match="--label-separator ' '"):
        read_cells(["a", "b", "c", "a b", "a c", "b c", "a d", "b d", "c d"])


def test_rejected_labels_of_prodigy_are_false(read_rows):
    answers = [
        ("a", "x", "accept"),
        ("a", "y", "accept"),
        ("a", "z", "reject"),
        ("b", "x", "reject"),
        ("c", "y", "ignore"),
    ]
    rows = [
        {"text": text, "label": label, "answer": answer, "_task_hash": row}
        for row, (text, label, answer) in enumerate(answers)
    ]
    examples = read_rows(rows)
    assert (examples.texts, examples.labels) == (["a"], [["x", "y"]])
    assert [(rejection.text, rejection.labels) for rejection in examples.rejections] == [("b", ["x"])]
    assert read_rows([rows[0], rows[3]]).labels == [["x"], NEGATIVE]


def test_choices_of_prodigy(read_rows):
    answers = [("a", ["x", "y"], "accept"), ("b", [], "accept"), ("c", ["x"], "reject"), ("d", ["y"], "ignore")]
    examples = read_rows([{"text": text, "accept": labels, "answer": answer} for text, labels, answer in answers])
    assert (examples.texts, examples.labels) == (["a", "b"], [["x", "y"], NEGATIVE])
    assert [rejection.labels for rejection in examples.rejections] == [["x"]]


def test_another_column_of_answers_is_not_from_prodigy(read_rows):
    rows = [{"text": "a", "label": "x", "answer": "reject"}, {"text": "b", "label": "y", "answer": "Paris"}]
    assert read_rows(rows).labels == [["x"], ["y"]]


def test_objects_in_cells():
    cells = ["x", '{"choices": ["x", "y"]}', '{"choices": []}', '[{"taxonomy": [["a", "b"]]}]', '{"x": 0.0, "y": 1.0}']
    assert read_cells(cells).labels == [["x"], ["x", "y"], NEGATIVE, ["b"], ["y"]]


def test_tasks_of_label_studio(save):
    def build_annotation(*labels, **flags):
        return {"result": [{"type": "choices", "value": {"choices": labels}}] if labels else [], **flags}

    annotation_lists = [
        [build_annotation("x", "y"), build_annotation("x"), build_annotation("x", "z")],
        [build_annotation("x"), build_annotation("x"), build_annotation("y", ground_truth=True)],
        [build_annotation("x", was_cancelled=True)],
        [],
        [build_annotation()],
    ]
    tasks = [
        {"id": row, "annotations": annotations, "predictions": [build_annotation("z")], "data": {"text": f"text {row}"}}
        for row, annotations in enumerate(annotation_lists)
    ]
    examples = read_examples([save(json.dumps(tasks), "export.json")], ReaderOptions())
    assert (examples.texts, examples.labels) == (["text 0", "text 1", "text 4"], [["x"], ["y"], NEGATIVE])


@pytest.mark.parametrize("is_list", [False, True])
def test_class_indices_of_hugging_face_get_their_names(tmp_path, is_list):
    feature = {"_type": "ClassLabel", "names": ["it's late", "lost, stolen"]}
    metadata = {"info": {"features": {"label": {"_type": "List", "feature": feature} if is_list else feature}}}
    table = pa.table({"text": ["a", "b", "c"], "label": [[1], [-1], [0]] if is_list else [1, -1, 0]})
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(metadata)}), tmp_path / "train.parquet")
    examples = read_examples([tmp_path / "train.parquet"], ReaderOptions())
    assert (examples.texts, examples.labels) == (["a", "c"], [["lost, stolen"], ["it's late"]])
    with open_table(tmp_path / "train.parquet", ReaderOptions(target="label")) as opened:
        assert "1" in opened.read_columns(["label"])[0][0]


def test_rows_that_differ_in_another_column_stay_apart(save):
    path = save("title,company,category\nManager,A,Building\nManager,B,IT\nManager,B,Cloud\nManager,B,[]\n")
    assert read_examples([path], ReaderOptions()).labels == [["Building"], ["IT", "Cloud"]]
