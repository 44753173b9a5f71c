"""Stage any input path (a pipe, gzip, any encoding) as a regular binary or UTF-8 file."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BufferedIOBase, BytesIO
from pathlib import Path

from factorline.errors import InputError
from factorline.io.archive import MAX_UNPACKED_BYTES, sanitize_name
from factorline.io.formats import FileFormat, detect_binary_format, detect_text_format
from factorline.io.scan import MAX_ROW_BYTES

HEAD_BYTES = 2**20

# With all code pages as candidates, the detector mistakes short Western files for Central European ones.
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251"]


@dataclass(frozen=True)
class StagedFile:
    """A file that its format's reader can open. `name` and `encoding` are the original's, for messages."""

    path: Path
    name: str
    kind: FileFormat
    encoding: str = "utf-8"


def stage_file(path: Path, encoding: str | None, temporary_directory: Path, name: str | None = None) -> StagedFile:
    """Detect the format of `path`. It is copied into `temporary_directory` only to decompress or transcode it."""
    name = name or sanitize_name(path.name or str(path))
    if path.is_dir():
        return StagedFile(path, name, "folder")
    try:
        path = _unpack_file(path, name, temporary_directory)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is a damaged or incomplete gzip file: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    head = read_head(path)
    binary_format = detect_binary_format(path, head, name)
    if binary_format:
        return StagedFile(path, name, binary_format)
    encoding = _detect_encoding(head, name, encoding)
    if encoding != "utf-8" or head.startswith(codecs.BOM_UTF8):
        with path.open("rb") as stream:
            path = _write_chunks(_transcode_to_utf8(stream, name, encoding), temporary_directory / "decoded", name)
        head = read_head(path)
    if not head.strip():
        raise InputError(f"{name} is empty: it has 0 rows.")
    return StagedFile(path, name, detect_text_format(head), encoding)


def decode_bytes(content: bytes, name: str, encoding: str | None) -> str:
    """Decode the `content` of a small file, with the same encoding detection as `stage_file`."""
    return b"".join(_transcode_to_utf8(BytesIO(content), name, _detect_encoding(content, name, encoding))).decode()


def read_lines(file: StagedFile, newline: str = "") -> Iterator[str]:
    """Yield the lines with their endings, for readers that report line numbers. `newline` is as for `open`."""
    with file.path.open(encoding="utf-8", errors="surrogateescape", newline=newline) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_ROW_BYTES), ""), 1):
            try:
                size = len(line.encode())
            except UnicodeError:
                raise _create_decoding_error(file.name, number, file.encoding) from None
            if size >= MAX_ROW_BYTES:
                raise InputError(f"{file.name}, line {number} is over the limit of {MAX_ROW_BYTES >> 20} MiB a row.")
            yield line


def _unpack_file(path: Path, name: str, temporary_directory: Path) -> Path:
    resolved_path = path.resolve()
    # A pipe can be read only once, and DuckDB cannot be given a backslash or a stray byte in a name.
    if not resolved_path.is_file() or re.search(r"[\\\ud800-\udfff]", resolved_path.as_posix()):
        with path.open("rb") as pipe:
            resolved_path = _write_chunks(_read_chunks(pipe), temporary_directory / "piped", name)
    if read_head(resolved_path).startswith(b"\x1f\x8b"):
        with gzip.open(resolved_path) as compressed:
            return _write_chunks(_read_chunks(compressed), temporary_directory / "unpacked", name)
    return resolved_path


def read_head(path: Path) -> bytes:
    """Return up to HEAD_BYTES of the file, cut at a character boundary in any encoding."""
    with path.open("rb") as stream:
        head = stream.read(HEAD_BYTES)
    if len(head) < HEAD_BYTES:
        return head
    return head[: next((end for end in range(len(head), 0, -2) if head[end - 1] <= ord(" ")), len(head))]


def _detect_encoding(head: bytes, name: str, requested: str | None) -> str:
    """Return the encoding of `head`. Valid UTF-8 skips the detector, which can mistake emoji for a code page.

    Evident Unicode overrides the `requested` encoding, which may be inherited from an older file.
    """
    if requested:
        try:
            "".encode(requested)
        except (LookupError, ValueError):
            raise InputError(
                f"--encoding {requested!r} is not a known encoding. Try utf-8, utf-16 or cp1252."
            ) from None
    if b"\0" not in head[:4] and head.decode(errors="ignore").encode() == head:
        return codecs.lookup(requested).name if requested and head.isascii() else "utf-8"

    from charset_normalizer import from_bytes

    match = from_bytes(head, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    encoding = match.encoding if match and (match.bom or not requested) else requested
    if not encoding:
        raise InputError(f"Cannot tell how {name} is encoded. If it is text, pass --encoding, such as cp1250.")
    return codecs.lookup(encoding).name


def _transcode_to_utf8(stream: BufferedIOBase, name: str, encoding: str) -> Iterator[bytes]:
    line = 1
    try:
        for text in codecs.iterdecode(_read_chunks(stream), encoding):
            yield (text.removeprefix("\ufeff") if line == 1 else text).encode()
            line += text.count("\n")
    except UnicodeError as error:
        valid_prefix = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        raise _create_decoding_error(name, line + valid_prefix.count(b"\n"), encoding) from None


def _create_decoding_error(name: str, line: int, encoding: str) -> InputError:
    return InputError(f"{name}, line {line} is not valid {encoding}. Name the encoding, as in --encoding cp1252.")


def _read_chunks(stream: BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: stream.read(2**20), b"")


def _write_chunks(chunks: Iterable[bytes], target: Path, name: str) -> Path:
    with target.open("wb") as output:
        for chunk in chunks:
            if output.tell() + len(chunk) > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES / 2**30:g} GiB. "
                    "Pass it as a plain UTF-8 or Parquet file, which may have any size."
                )
            output.write(chunk)
    return target
