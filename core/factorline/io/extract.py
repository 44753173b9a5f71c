"""The text of a PDF, DOCX, HTML or plain text file. This runs in a `Sandbox`; see `documents`."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from factorline.errors import InputError
from factorline.io.formats import WORD_BODY, detect_binary_format
from factorline.io.staging import decode_bytes, read_head
from factorline.schema.markup import BLOCK_ELEMENTS, SKIPPED_ELEMENTS

MAX_BYTES = 100_000_000
MAX_CHARACTERS = 2_000_000

_WORD_MARGINS = re.compile(r"word/(?:header\d*|footer\d*|footnotes|endnotes)\.xml")
_WORD_MARKS = {"p": "\n", "br": "\n", "cr": "\n", "tab": "\t", "noBreakHyphen": "-"}
_WORD_SKIPPED_TAGS = ("Fallback", "moveFrom", "pPr")
"""A second copy of a text box, the old place of moved text, and tab stops."""
_HTML_SKIPPED_ELEMENTS = ", ".join((*SKIPPED_ELEMENTS, "[hidden]"))
_HTML_BLOCKS = ", ".join(BLOCK_ELEMENTS)


def extract_text(file: str, name: str, encoding: str | None) -> str:
    path = Path(file)
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{name} has {size / 1e6:,.0f} MB, over the limit of {MAX_BYTES / 1e6:g} MB a document.")
    format = detect_binary_format(path, read_head(path), name)
    suffix = Path(name).suffix.lower()
    if format == "pdf":
        pieces = _extract_pdf(path, name)
    elif format == "docx":
        pieces = _extract_docx(path)
    elif format == "html" or (not format and suffix in (".html", ".htm", ".xhtml")):
        pieces = _extract_html(path, name, encoding)
    elif format == "workbook" and suffix in (".doc", ".docx"):
        raise InputError(f"{name} has a password or Word's old format. Save it as DOCX or PDF, with no password.")
    elif format not in (None, "rdf-xml"):
        raise InputError(f"{name} is not a PDF, DOCX, HTML or plain text document, but a {format} file.")
    elif suffix in (".pdf", ".docx") and size:
        raise InputError(f"{name} is damaged: it does not begin as a {suffix[1:].upper()} file does.")
    else:
        pieces = _extract_plain_text(path, name, encoding)
    kept = []
    length = 0
    for piece in pieces:
        kept.append(piece)
        if (length := length + len(piece)) > MAX_CHARACTERS:
            raise InputError(f"{name} has more text than the limit of {MAX_CHARACTERS:,} characters. Split it.")
    if not (text := "".join(kept).strip()):
        raise InputError(f"{name} has no text." + " If it is a scan, run OCR on it first." * (format == "pdf"))
    return text.encode(errors="replace").decode()


def _extract_pdf(path: Path, name: str) -> Iterator[str]:
    import pypdfium2

    try:
        with pypdfium2.PdfDocument(path) as document:
            for page in document:
                # PDFium marks a hyphen that splits a word at the end of a line.
                yield re.sub("[\x02\ufffe\r]", "", page.get_textpage().get_text_bounded()) + "\n"
                page.close()
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise InputError(f"{name} is protected by a password. Save it without one.") from None
        raise InputError(f"{name} is a damaged or incomplete PDF file.") from None


def _extract_docx(path: Path) -> Iterator[str]:
    """Every run of text in order, which takes in tables, text boxes and form fields. Images are never unpacked."""
    from xml.etree.ElementTree import iterparse

    with zipfile.ZipFile(path) as archive:
        members = sorted(archive.namelist())
        for part in (*filter(WORD_BODY.fullmatch, members), *filter(_WORD_MARGINS.fullmatch, members)):
            unseen = 0
            for event, element in iterparse(archive.open(part), ("start", "end")):
                tag = element.tag.rpartition("}")[2]
                if tag in _WORD_SKIPPED_TAGS:
                    unseen += 1 if event == "start" else -1
                elif event == "end":
                    if not unseen and (text := element.text if tag == "t" else _WORD_MARKS.get(tag)):
                        yield text
                    element.clear()


def _extract_html(path: Path, name: str, encoding: str | None) -> Iterator[str]:
    from selectolax.lexbor import LexborHTMLParser

    content = path.read_bytes()
    declared = re.search(rb"<meta[^>]+charset", content[:1024], re.IGNORECASE)
    page = (
        LexborHTMLParser(content, encoding=True)
        if declared
        else LexborHTMLParser(decode_bytes(content, name, encoding))
    )
    for node in reversed(page.css(_HTML_SKIPPED_ELEMENTS)):
        node.decompose()
    for node in page.css(_HTML_BLOCKS):  # Inline elements stay joined, since one may begin inside a word.
        node.insert_before("\u2029")
        node.insert_after("\u2029")
    blocks = page.root.text().split("\u2029") if page.root else []
    yield "\n".join(filter(None, (" ".join(block.split()) for block in blocks)))


def _extract_plain_text(path: Path, name: str, encoding: str | None) -> Iterator[str]:
    text = decode_bytes(path.read_bytes(), name, encoding)
    if "\0" in text[:4096].rstrip("\0"):
        raise InputError(f"{name} is not a PDF, DOCX, HTML or plain text document.")
    yield text
