import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from factorline.errors import InputError
from factorline.io.documents import DocumentPaths, DocumentReader
from factorline.io.sandbox import Sandbox
from factorline.io.texts import read_documents
from factorline.settings import ReaderOptions
from file_builders import create_docx, create_pdf, create_xlsx, create_zip

PAGE = """<!DOCTYPE html><title>Job</title><style>p {}</style><script>var a</script>
<ul><li>SQL</li><li><b>Py</b>thon &amp;
  R<br>Go</ul><table><tr><td>café<td>tea</table><!-- draft --><p hidden>no</p>"""


@pytest.fixture(scope="module")
def reader():
    with DocumentReader() as running:
        yield running


def load_documents(source):
    return [document for batch in read_documents(source, ReaderOptions()) for document in batch]


@pytest.mark.parametrize(
    ("name", "make", "text"),
    [
        (
            "a.pdf",
            lambda: create_pdf(["First line", "an engi-", "neer"], [], ["Last"]),
            "First line\nan engineer\n\nLast",
        ),
        ("upload", lambda: create_docx("A\tbaker", ["flour", "yeast"], "Top"), "A\tbaker\nflour\nyeast\nTop"),
        ("upload", lambda: PAGE, "Job\nSQL\nPython & R\nGo\ncafé\ntea"),
        ("a.html", lambda: "<meta charset=shift_jis><p>日本語".encode("shift_jis"), "日本語"),
        ("a.txt", lambda: "Un développeur très motivé\r\n".encode("cp1252"), "Un développeur très motivé"),
        ("a.txt", lambda: "a < b, Åsa".encode("utf-16"), "a < b, Åsa"),
    ],
)
def test_the_text_that_a_person_would_see(save, reader, name, make, text):
    assert reader.read_text(save(make()), name) == text


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("scan.pdf", lambda: create_pdf([], []), "no text.*OCR"),
        ("locked.pdf", lambda: create_pdf(["a"], locked=True), "password"),
        ("cut.pdf", lambda: create_pdf(["a"])[:60], "damaged"),
        ("fake.pdf", lambda: b"Not found", "damaged"),
        ("cut.docx", lambda: create_docx("a")[:2000], "damaged"),
        ("bad.docx", lambda: create_zip({"word/document.xml": "<a>"}), "damaged"),
        ("locked.docx", lambda: b"\xd0\xcf\x11\xe0", "password"),
        ("bomb.docx", lambda: create_zip({"word/document.xml": "<d>" + f"<t>{'a' * 10**5}</t>" * 30}), "2,000,000"),
        ("photo.jpg", lambda: b"\xff\xd8\xff\xe0", "image"),
        ("book.xlsx", lambda: create_xlsx(S=[["a"]]), "not a PDF"),
        ("program", lambda: b"\x7fELF\2\1\1\0\0\0abc", "not a PDF"),
        ("empty.txt", lambda: b"", "no text"),
    ],
)
def test_refusals_name_the_file_and_the_cause(save, reader, name, make, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        reader.read_text(save(make()), name)


def test_an_oversized_file_is_refused_unread(save, reader):
    with (path := save(b"")).open("wb") as sparse:
        sparse.truncate(100_000_001)
    with pytest.raises(InputError, match="over the limit of 100 MB"):
        reader.read_text(path, "huge.txt")


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(
        [create_pdf(["some words"]), create_zip({"word/document.xml": "<t>some words</t>"}), PAGE.encode()]
    ),
    st.integers(0, 500),
    st.binary(max_size=8),
)
def test_damage_gives_text_or_a_refusal(save, reader, content, at, noise):
    try:
        assert reader.read_text(save(content[:at] + noise + content[at + 8 :]), "file").strip()
    except InputError as error:
        assert "file" in str(error)


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [("time:sleep", 600, "longer to read"), ("builtins:bytearray", 2**30, "256 MB"), ("os:_exit", 3, "damaged")],
)
def test_the_child_is_reused_and_replaced_after_a_call_that_ends_it(function, argument, message):
    with Sandbox(256) as sandbox:
        first = sandbox.call_function("os:getpid", [], "file", 60)
        assert sandbox.call_function("os:getpid", [], "file", 60) == first
        with pytest.raises(InputError, match=message):
            sandbox.call_function(function, [argument], "file", 0.1 if "sleep" in function else 60)
        assert sandbox.call_function("os:getpid", [], "file", 60) != first


def test_one_bad_file_among_many_loses_nothing(save, tmp_path):
    paths = [save(create_pdf(["one"]), "in/a.pdf"), save(create_pdf([]), "in/b.pdf"), save("three", "in/sub/c.TXT")]
    found = load_documents(tmp_path / "in")
    assert [(one["id"], one["text"], "error" in one) for one in found] == [
        ("a.pdf", "one", False),
        ("b.pdf", "", True),
        ("sub/c.TXT", "three", False),
    ]
    assert [one["id"] for one in load_documents(DocumentPaths(paths[::-1]))] == list(map(str, paths[::-1]))
    with pytest.raises(InputError, match=r"b\.pdf has no text"):
        load_documents(paths[1])


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("Summary\nA baker\nSkills\nflour, yeast", ["Summary\nA baker\nSkills\nflour, yeast"]),
        ("text\none\ntwo\n", ["one", "two"]),
        ("id\ttitle\n1\tone\n2\ttwo\n", ["one", "two"]),
    ],
)
def test_a_txt_is_a_document_unless_it_has_a_header(save, content, texts):
    assert [one["text"] for one in load_documents(save(content, "cv.txt"))] == texts
