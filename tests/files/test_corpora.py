"""fastText's and Annif's corpora."""

import gzip
import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from factorline.errors import InputError
from factorline.io import archive
from factorline.io.archive import pack_if_directory
from factorline.io.documents import DocumentPaths
from factorline.io.examples import read_examples
from factorline.io.table import open_table
from factorline.io.texts import read_documents
from factorline.schema.label_entry import LabelEntry
from factorline.settings import ReaderOptions
from file_builders import create_pdf, create_zip

quick = settings(max_examples=20, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
A, B = "http://example.org/a,1", "http://example.org/b;2"
CATALOG = [LabelEntry(A, "cats"), LabelEntry(B, "dogs, wild")]
TEXTS, LABELS = ['"Cats", he said', "Both"], [[A], [A, B]]
CORPUS_FILES = {"1.txt": TEXTS[0], "1.tsv": f"<{A}>\tcats\r\n", "2.txt": TEXTS[1], "2.key": "Cats\n\ndogs, wild\n"}


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda content: create_zip({"corpus": content})])
@pytest.mark.parametrize(
    "content",
    [
        f"{TEXTS[0]}\t<{A}>\r\n\r\nBoth\t<{A}> <{B}>\r\n",
        f"No tab\n{TEXTS[0]}\t<{A}>\t\nBoth\t<{A}>\t{B}\n",
        f"No subjects\t\n{TEXTS[0]}\t{A}\nBoth\t{A} {B}",
        f'document_id,text,subject_uris\n1,"""Cats"", he said","<{A}>"\n2,Both,"{A} <{B}>"\n',
        json.dumps({"text": TEXTS[0], "subjects": [{"uri": A}]})
        + '\n{"document_id": "2", "text": "Both", "subjects": [{"label": "cats"}, {"label": "dogs, wild"}]}',
        f"{TEXTS[0]} __label__{A}\r\n__label__{A}\tBoth __label__{B}\r\n",
    ],
    ids=["tsv", "tabs-between-uris", "bare-tsv", "csv", "jsonl", "fasttext"],
)
def test_every_format_gives_the_same_examples(save, content, pack):
    examples = read_examples([save(pack(content.encode()), "corpus")], ReaderOptions(), CATALOG)
    assert (examples.texts, examples.labels) == (TEXTS, LABELS)


def test_a_directory_and_its_zip_are_the_same_corpus(save, tmp_path):
    for name, content in (
        CORPUS_FILES | {".DS_Store": "\0", "3.pdf": create_pdf([]), "3.tsv": "cats", "logo.png": ""}
    ).items():
        save(content, f"corpus/{name}")
    with pack_if_directory(tmp_path / "corpus") as packed:
        first = packed.read_bytes()
        for examples in (read_examples([source], ReaderOptions(), CATALOG) for source in (tmp_path / "corpus", packed)):
            assert (examples.ids, examples.texts, examples.labels) == (["1.txt", "2.txt"], TEXTS, LABELS)
            assert all(words in " ".join(examples.notes) for words in ("3.pdf has no text", "'logo.png'"))
    os.utime(tmp_path / "corpus/1.txt", (1e9, 1e9))
    with pack_if_directory(tmp_path / "corpus") as packed:
        assert packed.read_bytes() == first, "The home knows a file that is sent again by its hash."


def test_a_zip_writes_nothing_by_its_names_and_has_a_limit(save, tmp_path, monkeypatch):
    path = save(create_zip({str(tmp_path / "out" / name): content for name, content in CORPUS_FILES.items()}))
    assert read_examples([path], ReaderOptions(), CATALOG).labels == LABELS
    assert list(tmp_path.iterdir()) == [path]
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 20)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_examples([path], ReaderOptions())


tokens = st.text("ab,;|\"'\\é\xa0\x85\u2028\x1c", min_size=1, max_size=4)


@quick
@given(st.lists(st.lists(st.tuples(st.booleans(), tokens, st.sampled_from(" \t\r\v\f")), max_size=4), max_size=4))
def test_fasttext_lines_are_cut_as_fasttext_cuts_them(save, lines):
    lines = [[(True, "first", " ")], *lines]
    written = ("".join("__label__" * label + token + gap for label, token, gap in line) + "\n" for line in lines)
    with open_table(save("".join(written))) as table:
        texts, labels = table.read_columns(["text", "labels"])
    assert [text or "" for text in texts] == [" ".join(t for label, t, _ in line if not label) for line in lines]
    assert [json.loads(cell or "[]") for cell in labels] == [[t for label, t, _ in line if label] for line in lines]


@quick
@given(st.lists(st.tuples(tokens, st.lists(st.sampled_from([A, B]), min_size=1, unique=True)), min_size=1, max_size=4))
def test_annif_tsv_has_no_quoting(save, rows):
    with open_table(save("".join(f"{text}\t{' '.join(f'<{u}>' for u in uris)}\n" for text, uris in rows))) as table:
        texts, labels = table.read_columns(["text", "labels"])
    assert list(zip(texts, map(json.loads, labels), strict=True)) == rows


def test_a_corpus_is_also_input_to_predict(save):
    (batch,) = read_documents(save("__label__a one\n\ntwo __label__b\n", "test.txt"), ReaderOptions())
    assert [document["text"] for document in batch] == ["one", "", "two"]


def test_a_link_in_a_title_row_makes_no_annif_corpus(save):
    content = "Source\thttps://example.org/x\ntext\tlabels\none\ta\n"
    assert read_examples([save(content)], ReaderOptions()).labels == [["a"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"a\t<{A}>\nb\t<{B}>\nc\td\t<{A}>\n", "line 3 has 2 tabs"),
        (create_zip({"a.txt": "one", "b.txt": "two"}), r"no labels. Beside a.txt, put a.tsv"),
        (create_zip({"a.csv": "", "b.csv": ""}), "holds no documents"),
        (create_zip({"inner.zip": create_zip(CORPUS_FILES)}), "zip inside a zip"),
    ],
    ids=range(4),
)
def test_bad_corpora_are_refused(save, content, message):
    with pytest.raises(InputError, match=message):
        read_examples([save(content)], ReaderOptions())


def test_a_line_without_a_tab_is_skipped_in_training_and_kept_in_prediction(save):
    path = save(f"a\t<{A}>\nno tab\nb\t<{B}>\n")
    examples = read_examples([path], ReaderOptions())
    assert examples.texts == ["a", "b"]
    assert "1 with no labels (first on line 2)" in " ".join(examples.notes)
    (batch,) = read_documents(path, ReaderOptions())
    assert [document["text"] for document in batch] == ["a", "no tab", "b"]


def test_a_title_above_a_table_of_uris_makes_no_annif_corpus(save):
    content = f"Exported subjects\ntext\tlabels\none\t{A}\ntwo\t{A}\nthree\t{A}\n"
    assert read_examples([save(content)], ReaderOptions(label_separator="none")).labels == [[A]] * 3


def test_a_directory_of_json_documents_is_a_corpus(save, tmp_path):
    documents = {
        "1.json": {"document_id": "first", "text": TEXTS[0], "subjects": [{"uri": A, "label": "other"}]},
        "2.json": {"text": TEXTS[1], "metadata": {"type": "x"}, "subjects": [{"label": "cats"}, {"uri": B}]},
        "3.json": {"text": "No subjects"},
        "4.json": {"text": "Invalid subjects", "subjects": "cats"},
        "settings.json": {"language": "en"},
    }
    for name, document in documents.items():
        save(json.dumps(document, indent=2).encode("utf-8-sig"), f"corpus/{name}")
    save('{"text": "trunc', "corpus/truncated.json")
    directory = tmp_path / "corpus"
    with pack_if_directory(directory) as zip_path:
        for source in (directory, zip_path):
            examples = read_examples([source], ReaderOptions(), CATALOG)
            assert (examples.ids, examples.texts, examples.labels) == (["first", "2.json"], TEXTS, LABELS)
            notes = " ".join(examples.notes)
            assert "'settings.json', 'truncated.json'" in notes
            assert "4.json: `subjects` must be a list" in notes
    (batch,) = read_documents(directory, ReaderOptions())
    assert [document["id"] for document in batch] == ["first", "2.json", "3.json", "4.json"]
    (batch,) = read_documents(DocumentPaths([directory / "2.json", directory / "1.json"]), ReaderOptions())
    assert [document["text"] for document in batch] == TEXTS[::-1]
