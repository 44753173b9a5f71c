import csv
import gzip
import io
import json
import os
import subprocess
import sys
import threading

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from factorline.errors import InputError
from factorline.io import staging
from factorline.io.table import open_table
from factorline.settings import ReaderOptions

IDS = ["007", "7", "9007199254740993", "NA", "a/b", "Åsa", "NaN", "null", "2020-01-01"]
quick = settings(max_examples=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def read_table(source, encoding=None, expected=("id", "text")):
    with open_table(source, ReaderOptions(encoding=encoding), expected) as table:
        columns = dict(zip(table.columns, table.read_columns(table.columns), strict=True))
        assert {len(column) for column in columns.values()} == {table.row_count}
        return columns


def encode_parquet(table):
    stream = io.BytesIO()
    pq.write_table(table, stream)
    return stream.getvalue()


FORMATS = {
    "csv": "".join(f"{value},t\n" for value in IDS).join(["id,text\n", ""]).encode(),
    "jsonl": "\n".join(json.dumps({"id": value, "text": "t"}) for value in IDS).encode(),
    "json": json.dumps([{"id": value, "text": "t"} for value in IDS], indent=1).encode(),
    "parquet": encode_parquet(pa.table({"id": IDS, "text": ["t"] * len(IDS)})),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("kind", FORMATS)
def test_ids_stay_as_written_in_every_format_whatever_the_name(save, kind, pack):
    assert read_table(save(pack(FORMATS[kind]), "upload.gz"))["id"] == IDS


@pytest.mark.parametrize("frame", [pd.DataFrame, pa.table, lambda data: pd.DataFrame(data).set_index("id")])
def test_data_frames_give_the_text_a_file_would(frame):
    data = {"id": [7.0, None], "score": [0.5, float("nan")], "tags": [["a", "b"], []]}
    assert read_table(frame(data)) == {"id": ["7", None], "score": ["0.5", None], "tags": ['["a","b"]', "[]"]}


def test_something_that_is_no_table_is_refused():
    with pytest.raises(InputError, match="Cannot read this list as a table"):
        read_table([1, 2])


@pytest.mark.parametrize(
    "content",
    [
        "id;text\n1;a, b\n2;c\n",
        "id\ttext\r\n1\ta, b\r\n2\tc",
        "id|text\r1|a, b\r2|c\r",
        'id,text\r\n1,"a, b"\n2,c\r\n',
        'id, text\n1,  "a, b"\n2, c\n',
        "sep=;\nid;text\n1;a, b\n2;c\n",
        'Jobs, May;\n"two\nlines";\n\nid;text\n\n1;a, b\n;\n   \n2;c;;\n\n',
    ],
)
@pytest.mark.parametrize("expected", [(), ("id", "text")])
def test_csv_as_people_save_it(save, content, expected):
    if not expected and content.startswith("sep="):
        content = content.removeprefix("sep=;\n")
    assert read_table(save(content), expected=expected) == {"id": ["1", "2"], "text": ["a, b", "c"]}


@quick
@given(
    rows=st.lists(st.lists(st.text("ab ,;\t|\"\r\n\\#'é😀\u2028", max_size=6), min_size=2, max_size=2), max_size=5),
    separator=st.sampled_from(",;\t|"),
    title=st.sampled_from(["", "Export\r\n", "\r\n\r\n", '"two\r\nlines"\r\n', '5" disks\r\n']),
    name=st.sampled_from(["note", "wrapped\nname"]),
)
def test_what_a_csv_writer_wrote_comes_back_with_its_lines(save, rows, separator, title, name):
    out = io.StringIO()
    out.write(title)
    writer = csv.writer(out, delimiter=separator)
    writer.writerow(["id", "text", name])
    starts = []
    for number, row in enumerate(rows):
        starts.append(len(out.getvalue().encode().splitlines()) + 1)
        writer.writerow([number, *row])
    with open_table(save(out.getvalue()), expected=["id", "text"]) as table:
        found = zip(*table.read_columns(["text", name]), strict=True)
        assert [[(cell or "").strip() for cell in row] for row in found] == [[c.strip() for c in row] for row in rows]
        assert [table.locate_row(row) for row in range(table.row_count)] == [f"line {line}" for line in starts]


def test_a_long_quoted_field_with_bom_and_crlf(save):
    long = 'a line, with "quotes"\r\n' * 23_000
    content = '\ufeffid,text\r\n1,"' + long.replace('"', '""') + '"\r\n2,b\r\n'
    assert read_table(save(content)) == {"id": ["1", "2"], "text": [long, "b"]}


def test_a_single_column_keeps_commas_and_empty_values(save):
    assert read_table(save('text\nHello, you\n\n"two\nlines"\na, b\n\n'))["text"] == [
        "Hello, you",
        None,
        "two\nlines",
        "a, b",
    ]


def test_tsv_without_quoting(save):
    assert read_table(save('id\ttext\n1\t"Go" she said\n2\tb\n'))["text"] == ['"Go" she said', "b"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_encodings_are_found(save, monkeypatch, encoding):
    monkeypatch.setattr(staging, "HEAD_BYTES", 1000)
    text = "Un développeur à Zürich, très motivé"
    assert read_table(save(("id;text\n" + f"1;{text}\n" * 50).encode(encoding)))["text"] == [text] * 50


def test_utf8_with_emoji_is_not_taken_for_a_code_page(save):
    assert read_table(save("id,text\n1,Bovo 👨‍🎨 ✅\n2,Müller\n"))["text"] == ["Bovo 👨‍🎨 ✅", "Müller"]


@pytest.mark.parametrize("encoding", ["cp1250", "utf-8", "utf-16"])
def test_a_named_encoding_applies_unless_the_file_is_unicode(save, encoding):
    assert read_table(save("id,text\n1,Příliš žluťoučký\n".encode(encoding)), "cp1250")["text"] == ["Příliš žluťoučký"]


def test_json_keys_may_come_late_or_in_another_case(save):
    content = '{"id": 9007199254740993}\n' * 30_000 + '\n{"ID": "x", "a/b": [1], "text": NaN}\n'
    columns = read_table(save(content))
    assert {name: column[-1] for name, column in columns.items()} == {"id": "x", "a/b": "[1]", "text": None}
    assert columns["id"][0] == "9007199254740993"


@pytest.mark.parametrize(
    ("content", "location"),
    [
        ('{"id": 1}\n\n{"id": 2}\n', "line 3"),
        ('[\n{"id":\n1},\n{"id": 2}]', "line 4"),
        ('{\n"id": 1}\n{\n"id": 2}', "line 3"),
        (FORMATS["parquet"], "row 2"),
    ],
    ids=["lines", "array", "indented", "parquet"],
)
def test_the_location_of_a_row(save, content, location):
    with open_table(save(content)) as table:
        assert table.locate_row(1) == location


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('id,text\n1,"a\nb"\n2,c,d\n', "line 4 has 3 values, but the header has 2"),
        ("id,text\n1,a\n2\n3,c\n", "line 3 has 1 value"),
        ('id,text\n1,a\n2,"open\n3,c\n', "line 3 has a quoted value that does not end"),
        (b"id,text\n" + b"1,a\n" * 300_000 + b"2,caf\xe9\n", "line 300002 is not valid utf-8.*--encoding"),
        ('{"id": 1}\n\n{"id": }\n', "line 3 is not valid JSON"),
        ('{"id": 1}\n[2]\n', "line 2 is not a JSON object"),
        ('{"id": 1}\nnull\n', "line 2 is not a JSON object"),
        ('{"id": 1}\n{"id": "\\ud83d"}\n', "line 2 is not valid JSON"),
        ('[{"id": 1},\n{"id": 2}\n{"id": 3}]', "line 3 is not valid JSON"),
        ('// exported\n{"id": 1}\n', "line 1 is not valid JSON"),
        ('{"text":{"0":"a","1":"b"}}', 'orient="records"'),
        ("id,text\n1," + "a" * 2**24 + "bc\n", "line 2 is over the limit of 16 MiB"),
        (" \n", "is empty"),
        (gzip.compress(FORMATS["csv"])[:-9], "incomplete gzip"),
        (FORMATS["parquet"][:-9], "incomplete Parquet"),
        (b"PK\x03\x04rest", "xlsx"),
        (b"%PDF-1.7", "PDF"),
        (b"\x89PNG\r\n", "an image"),
        ("<!DOCTYPE html><table>", "HTML document, and a table is needed"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_bad_files_are_refused_with_the_cause(save, tmp_path, content, message):
    with pytest.raises(InputError, match=f"data.csv.*{message}") as error:
        read_table(save(content))
    assert str(tmp_path) not in str(error.value)


def test_an_unknown_encoding_is_refused(save):
    with pytest.raises(InputError, match="'base64' is not a known encoding"):
        read_table(save("id,text\n"), "base64")


def test_gzip_past_the_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr(staging, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_table(save(gzip.compress(b"id,text\n" * 1000)))


@pytest.mark.parametrize("name", ["*.csv", "[a].csv", "?.csv", "it's.csv", "id=9/a.csv", "\\[a].csv", "\udce9.csv"])
def test_a_name_means_that_one_file(save, name):
    save('{"id": "other"}', "a.csv")
    assert read_table(save('{"id": "this"}', name)) == {"id": ["this"]}


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read gone\.csv: No such file"):
        read_table(tmp_path / "gone.csv")


def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(FORMATS["parquet"])], daemon=True).start()
    assert read_table(pipe)["id"] == IDS


def test_columns_are_found_in_any_case_and_never_by_chance(save):
    with open_table(save("Document ID,text,text\n1,a,b\n")) as table:
        assert (table.find_column("document_id"), table.find_column("other")) == ("Document ID", None)
        with pytest.raises(InputError, match="2 columns named 'text'"):
            table.find_column("text")


def test_reading_imports_no_data_frame_library(save):
    script = """
import sys
from factorline.io.table import open_table
for path in sys.argv[1:]:
    with open_table(path) as table:
        table.read_columns(["id"])
print([name for name in ("pandas", "pyarrow") if name in sys.modules])
"""
    paths = [save(content, kind) for kind, content in FORMATS.items()]
    assert subprocess.check_output([sys.executable, "-c", script, *paths], text=True) == "[]\n"


def test_a_header_longer_than_the_part_that_is_searched_for_it(save):
    names = [f"{'measurement_' * 5}{at}" for at in range(1200)]
    with open_table(save(f"{','.join(names)}\n{','.join(map(str, range(1200)))}\n")) as table:
        assert (table.columns, table.read_columns([table.find_column(names[-1].upper())])) == (names, [["1199"]])


def test_a_held_table_gives_the_same_cells(save):
    with open_table(save("a,b\n1, x \n,\n,y\n")) as table:
        before = table.read_columns(["b", "a"])
        table.cache_columns()
        assert table.read_columns(["b", "a"]) == before == [[" x ", "y"], ["1", None]]
        assert table.query_column("b", "FROM cells ORDER BY rowid")[0]["cell"].tolist() == ["x", "y"]


def test_parts_keep_the_order_and_too_many_are_refused_before_any_is_written(save, tmp_path):
    values = list(map(str, range(1001, 0, -1)))
    with open_table(save("rowid,c0,C 0\n" + "".join(f"{value},t,u\n" for value in values))) as table:
        with pytest.raises(InputError, match="1,001 parts"):
            table.save_parts(tmp_path, 1)
        assert table.save_parts(tmp_path, 1001) == list(tmp_path.glob("*.parquet")) == []
        parts = [pq.read_table(part) for part in table.save_parts(tmp_path, 400)]
    assert list(map(len, parts)) == [400, 400, 201]
    assert pa.concat_tables(parts).to_pydict() == {"rowid": values, "c0": ["t"] * 1001}


def test_the_target_marks_the_header_even_if_cells_look_like_column_names(save):
    content = "Visits in May\npage,visitor,converted\nhome,guest,0\nproduct,customer,1\n"
    with open_table(save(content), ReaderOptions(target="converted"), ["converted", "product", "customer"]) as table:
        assert table.read_columns(["page"]) == [["home", "product"]]


def test_a_json_key_may_be_empty_as_that_of_a_converted_index_column(save):
    assert read_table(save('{"": 0, "text": "a"}\n', "data.jsonl")) == {"": ["0"], "text": ["a"]}
