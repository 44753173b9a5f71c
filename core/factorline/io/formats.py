"""Detect a file's format from its first bytes, since its extension may be wrong."""

import re
import zipfile
from pathlib import Path
from typing import Literal

from factorline.errors import InputError
from factorline.io.movielens import detect_movielens_format

FileFormat = Literal[
    "csv",
    "json",
    "parquet",
    "workbook",
    "libfm",
    "libffm",
    "xmc",
    "movielens",
    "fasttext",
    "annif-corpus",
    "annif-vocabulary",
    "turtle",
    "rdf-xml",
    "pdf",
    "docx",
    "html",
    "text",
    "zip",
    "folder",
]

URI = r"(?:<[^<>\s]++>|(?:https?://|urn:)[^<>\s]++)"
WORD_BODY = re.compile(r"word/document\d*\.xml")

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_UNSUPPORTED_SIGNATURES = {
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b|7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar[\0 ][0 ]": (
        "packed in another way than zip or plain gzip. Unpack it first"
    ),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*": "an image. Run OCR on it, and pass the text",
    rb"\{\\rtf": "an RTF document. Save it as DOCX, PDF or plain text",
}
_PROLOGUE = rb"(?:\xef\xbb\xbf)?(?:\s++|<\?xml[^>]*+>|<!--(?s:.*?)-->)*+"
_HTML = re.compile(_PROLOGUE + rb"<(?:!doctype\s+html|html|head|body)[\s>]", re.IGNORECASE)
_RDF_XML = re.compile(_PROLOGUE + rb"<(?:!DOCTYPE\s+)?(?:\w+:)?RDF[\s>\[]")
_TURTLE = re.compile(
    rb"(?:\s++|#[^\n]*+)*+(?:@?(?i:prefix)\s+[\w.-]*:\s*<|@?(?i:base)\s+<|"
    rb"(?:<[^<>\s]*+>|_:\S++)\s+(?:a|<[^<>\s]*+>)[ \t]+[<\"_])"
)
_JSON = re.compile(rb'\s*(?:(?://|#|```)[^\n]*\n\s*+)*+(?:\{\s*["}]|\[\s*[{\]])')
_LIBFM = re.compile(
    rb"(?:\s*+(?:#[^\n]*+|[-+]?[\d.]++(?=[ \t]*+[\r\n])))*+"
    rb"\s*+[-+]?[\d.][-+\d.eE]*+[ \t]++(?:qid:\d+[ \t]++)?\d+:[-+\d.]"
)
_LIBFFM = re.compile(rb"\s*+[-+]?[\d.]++[ \t]++\d++:\d++:[-+\d.]")
_XMC = re.compile(rb"\s*+\d++ \d++ \d++[ \t]*+[\r\n]++[\d,]*+ \d++:[-+\d.]")
_FASTTEXT = re.compile(rb"\s*+[^\n]*?(?<!\S)__label__\S")
_ANNIF: dict[FileFormat, re.Pattern[bytes]] = {
    "annif-corpus": re.compile(rf"[^\t]*+\t\s*+(?:{URI}\s*+)++".encode()),
    "annif-vocabulary": re.compile(rf"{URI}(?:\t[^\t]*+){{0,2}}\s*+".encode()),
}


def detect_binary_format(path: Path, head: bytes, name: str) -> FileFormat | None:
    """Detect the formats that are read without decoding: binary ones, and those that declare their encoding."""
    if head.startswith(b"PAR1\x15"):
        return "parquet"
    if re.match(rb"(?:\xef\xbb\xbf)?\s*%PDF-", head):
        return "pdf"
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _detect_zip_format(path, name)
    if head.startswith(_OLE_SIGNATURE):
        return "workbook"
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, head):
            raise InputError(f"{name} is {description}.")
    if _HTML.match(head):
        return "html"
    return "rdf-xml" if _RDF_XML.match(head) else None


def detect_text_format(head: bytes) -> FileFormat:
    """Detect the format of a text file from `head`, its first bytes in UTF-8."""
    if _JSON.match(head):
        return "json"
    if _TURTLE.match(head):
        return "turtle"
    if _FASTTEXT.match(head):
        return "fasttext"
    if _LIBFFM.match(head):
        return "libffm"
    if _XMC.match(head):
        return "xmc"
    if detect_movielens_format(head):
        return "movielens"
    if _LIBFM.match(head):
        return "libfm"
    lines = [line for line in re.split(rb"\r\n?|\n", head, maxsplit=20)[:20] if line.strip()]
    for format, line_pattern in _ANNIF.items():
        if _is_annif_tsv(lines, line_pattern):
            return format
    return "csv"


def _is_annif_tsv(lines: list[bytes], line_pattern: re.Pattern[bytes]) -> bool:
    """Whether at least half of `lines` match `line_pattern`, and the first line with a tab is not a table's header."""
    first_line = next((line for line in lines if b"\t" in line), None)
    if first_line is None:
        return False
    has_empty_second_cell = first_line.rstrip(b" ").endswith(b"\t") and first_line.count(b"\t") == 1
    if not line_pattern.fullmatch(first_line) and not has_empty_second_cell:
        return False
    match_count = sum(bool(line_pattern.fullmatch(line)) for line in lines)
    return 2 * match_count >= len(lines)


def _detect_zip_format(path: Path, name: str) -> FileFormat:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
            media_type = archive.open("mimetype").read(100) if "mimetype" in members else b""
    except (zipfile.BadZipFile, RuntimeError, ValueError, OSError) as error:
        raise InputError(f"{name} is a damaged or incomplete zip, xlsx or DOCX file: {error}.") from None
    if b"spreadsheet" in media_type or any(member.startswith("xl/workbook.") for member in members):
        return "workbook"
    if any(map(WORD_BODY.fullmatch, members)):
        return "docx"
    if media_type or "[Content_Types].xml" in members:
        raise InputError(f"{name} is a kind of office file that cannot be read. Save it as PDF, DOCX, xlsx or CSV.")
    return "zip"
