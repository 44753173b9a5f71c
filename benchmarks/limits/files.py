"""The limits on uploads and on the files in them. `inspect` reads a file as training does."""

import gzip
import io
import zipfile
from collections.abc import Callable, Iterator

import httpx

from benchmarks.limits.limit import Limit, generate_text

LABEL = "/v1/models/topics/label"
INSPECT = "/admin/inspect"
TABLE = b"text,labels\nflour,baking\nmast,sailing\n"
MIB = 2**20


def _post_form(
    client: httpx.Client, path: str, part: str, size: int, fill: Callable[[int], Iterator[bytes]]
) -> httpx.Response:
    """A multipart body of exactly `size` bytes, streamed."""
    opening = f"--edge\r\nContent-Disposition: form-data; {part}\r\n\r\n".encode()
    closing = b"\r\n--edge--\r\n"

    def iterate_body() -> Iterator[bytes]:
        yield opening
        yield from fill(size - len(opening) - len(closing))
        yield closing

    headers = {"Content-Type": "multipart/form-data; boundary=edge", "Content-Length": str(size)}
    return client.post(path, content=iterate_body(), headers=headers)


def _generate_html(size: int) -> Iterator[bytes]:
    yield b"<p>flour</p><script>".ljust(size, b";")


def _generate_csv(size: int) -> Iterator[bytes]:
    """Yield a CSV file of `size` bytes, most of them in an unused column."""
    header = b"text,labels,unused\n"
    yield header
    row_count, remainder = divmod(size - len(header), 10_000)
    for index in range(row_count):
        yield (
            f"text {index},label {index % 2},".encode().ljust(9_999 + remainder * (index == row_count - 1), b"x")
            + b"\n"
        )


def _post_inspect(client: httpx.Client, content: bytes, **fields: str | list[str]) -> httpx.Response:
    return client.post(INSPECT, files={"data": content}, data=fields)


def _post_documents(client: httpx.Client, count: int, text: str = "flour") -> httpx.Response:
    return client.post(
        LABEL, files=[("file", (f"{index}.txt", text.encode())) for index in range(count)], data={"top": 1}
    )


def _try_label_upload(client: httpx.Client, size: int) -> httpx.Response:
    return _post_form(client, LABEL, 'name="file"; filename="page.html"', size, _generate_html)


def _try_admin_upload(client: httpx.Client, size: int) -> httpx.Response:
    return _post_form(client, INSPECT, 'name="data"; filename="table.csv"', size, _generate_csv)


def _try_field_count(client: httpx.Client, count: int) -> httpx.Response:
    return client.post(LABEL, files={"file": ("a.txt", b"flour")}, data={"top": ["1"] * count})


def _try_field_size(client: httpx.Client, size: int) -> httpx.Response:
    return client.post(LABEL, files={"file": ("a.txt", b"flour")}, data={"threshold": "0.".ljust(size, "0")})


def _try_csv_row(client: httpx.Client, size: int) -> httpx.Response:
    return _post_inspect(client, TABLE + b"a".ljust(size - len(b",baking\n"), b"a") + b",baking\n")


def _try_json_row(client: httpx.Client, size: int) -> httpx.Response:
    first = b'{"text": "mast", "labels": "sailing"}\n'
    closing = b'", "labels": "baking"}\n'
    return _post_inspect(client, first + b'{"text": "'.ljust(size - len(closing), b"a") + closing)


def _try_gzip_size(client: httpx.Client, size: int) -> httpx.Response:
    buffer = io.BytesIO()
    with gzip.open(buffer, "wb", compresslevel=1) as stream:
        stream.writelines(_generate_csv(size))
    return _post_inspect(client, buffer.getvalue())


def _try_zip_size(client: httpx.Client, size: int) -> httpx.Response:
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("table.csv", "w", force_zip64=True) as stream,
    ):
        stream.writelines(_generate_csv(size))
    return _post_inspect(client, buffer.getvalue())


def _try_zip_members(client: httpx.Client, count: int) -> httpx.Response:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for index in range(count):
            document, is_labels = divmod(index, 2)
            archive.writestr(
                f"{document}.{'tsv' if is_labels else 'txt'}", f"word {document % 9 if is_labels else index}"
            )
    return _post_inspect(client, buffer.getvalue())


LIMITS = (
    Limit("form-files", 100, _post_documents, 400),
    Limit("form-fields", 1000, _try_field_count, 400),
    Limit("form-field-size", MIB, _try_field_size, 400, "1024KB"),
    Limit(
        "document-text", 2_000_000, lambda client, size: _post_documents(client, 1, generate_text(size)), is_large=True
    ),
    Limit(
        "header-row",
        30,
        lambda client, row: _post_inspect(client, b"A title\n" * (row - 1) + TABLE),
        expected_text="column",
    ),
    Limit("csv-row", 16 * MIB, _try_csv_row, expected_text="16 MiB", step=100),
    # DuckDB takes a row of JSON as long as it fits a buffer of twice the limit.
    Limit("json-row", 16 * MIB, _try_json_row, expected_text="16 MiB", step=17 * MIB, is_large=True),
    Limit("label-upload", 100_000_000, _try_label_upload, 413, "100 MB", is_large=True),
    # The 17th file passes 32,000,000 characters, and is the last one that is read.
    Limit(
        "upload-text",
        17,
        lambda client, n: _post_documents(client, n, generate_text(2_000_000)),
        200,
        "not read",
        is_large=True,
    ),
    Limit("admin-upload", 4_000_000_000, _try_admin_upload, 413, "4000 MB", is_large=True),
    Limit("gzip", 4 * 2**30, _try_gzip_size, expected_text="4 GiB", is_large=True),
    Limit("zip", 4 * 2**30, _try_zip_size, expected_text="4 GiB", is_large=True),
    Limit("zip-members", 400_000, _try_zip_members, is_large=True),
)
