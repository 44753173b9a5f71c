"""Find the columns that hold a document's id, text and labels."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from factorline.errors import InputError
from factorline.io.scan import quote_values
from factorline.io.table import Column, Table
from factorline.settings import ReaderOptions

_ID_NAMES = ("id", "document_id", "doc_id", "job_id", "posting_id", "article_id", "uuid")
_TITLE_NAMES = ("title", "job_title", "headline")
_BODY_NAMES = ("description", "job_description", "body", "content", "abstract", "summary", "document", "sentence")
_LABEL_NAMES = ("label", "tags", "tag", "skills", "skill", "key_skills", "subjects", "subject", "topics", "topic")
_FALLBACK_LABEL_NAMES = ("categories", "category", "keywords", "classes", "class", "cats")
_FALLBACK_TEXT_NAMES = ("comment", "message", "review", "question", "utterance", "tweet")
_TEXT_SUFFIX = re.compile(r"[\s_-](?i:text)$|[a-z]Text$")
_TOTALS = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
ANNIF_LABELS = "subject_uris"


@dataclass(frozen=True)
class DocumentColumns:
    id: str | None
    texts: list[str]
    features: list[str]

    @property
    def fields(self) -> list[str]:
        """The columns that a model can take as input."""
        return [*self.texts, *self.features]

    @property
    def names(self) -> list[str]:
        return [*self.fields, self.id] if self.id else self.fields

    def extract_ids_and_texts(self, values: list[Column]) -> tuple[Column, list[str]]:
        """Return the ids and joined texts from `values`, which holds the columns in `names`."""
        parts = values[: len(self.texts)]
        if len(parts) == 1:
            texts = [text or "" for text in parts[0]]
        else:
            texts = ["\n".join(filter(None, row)) for row in zip(*parts, strict=True)]
        return values[-1] if self.id else [None] * len(texts), texts


def list_document_column_names(options: ReaderOptions) -> list[str]:
    """Return the column names that identify the header row of a table of documents."""
    configured_names = filter(None, (options.id_column, options.labels_column, *(options.text_columns or ())))
    return [
        *configured_names,
        *(options.feature_columns or ()),
        "text",
        "labels",
        ANNIF_LABELS,
        *_ID_NAMES,
        *_TITLE_NAMES,
        *_BODY_NAMES,
        *_LABEL_NAMES,
        *_FALLBACK_LABEL_NAMES,
    ]


def find_document_columns(
    table: Table, options: ReaderOptions, labels: str | None = None, allow_missing: bool = True
) -> DocumentColumns:
    """Return the columns of `table` that hold a document. `labels` is the labels column, if it has one.

    If one of `layout.text_columns` is absent, the column `text` is used, since `options` may come from an older file.
    Without that column, the absent one is blank if `allow_missing` is set, and an error otherwise.
    """
    configured_names = options.text_columns or ()
    texts = find_columns(table, configured_names)
    features = list(dict.fromkeys(find_columns(table, options.feature_columns or ())))
    if not configured_names:
        default_names = [
            name for name in find_columns(table, _TITLE_NAMES + _BODY_NAMES) if name not in (labels, *features)
        ]
        texts = find_columns(table, ["text"]) or default_names or _find_fallback_text(table, [labels, *features])
    elif len(texts) < len(configured_names):
        texts = find_columns(table, ["text"]) or (texts if allow_missing else [])
    if not texts:
        raise create_missing_column_error(
            table, "text", [name for name in configured_names if not table.find_column(name)], "--text-column"
        )
    ids = (table.find_column(name) for name in (options.id_column, *_ID_NAMES) if name)
    id_column = next(filter(None, ids), None)
    for role, names in (("text", texts), ("labels", [labels]), ("ids", [id_column])):
        conflicts = [name for name in features if name in names]
        if conflicts:
            raise InputError(f"{table.name}: {conflicts[0]!r} holds the {role}, so it cannot be a --feature-column.")
    return DocumentColumns(id_column, texts, features)


def _find_fallback_text(table: Table, used_columns: Sequence[str | None]) -> list[str]:
    """Return the one column with a name such as `comment_text` or `message`, or nothing if there are several."""
    names = [name for name in table.columns if _TEXT_SUFFIX.search(name)] or find_columns(table, _FALLBACK_TEXT_NAMES)
    names = [name for name in names if name not in used_columns]
    return names if len(names) == 1 else []


def list_label_column_names(options: ReaderOptions) -> list[str]:
    """Return the names that a column of labels can have."""
    return [options.labels_column or "labels", "labels", *_LABEL_NAMES, *_FALLBACK_LABEL_NAMES]


def list_unused_columns(table: Table, options: ReaderOptions, columns: DocumentColumns) -> list[str]:
    """Return the columns of `table` that are not among `columns` and do not hold the labels."""
    used_columns = set(columns.names)
    with suppress(InputError):
        used_columns.add(find_labels_column(table, options))
    return [name for name in table.columns if name and name not in used_columns]


def find_labels_column(table: Table, options: ReaderOptions) -> str:
    configured_names = [options.labels_column] if options.labels_column else []
    matches = find_columns(table, configured_names) or find_columns(table, ["labels", ANNIF_LABELS])
    if matches:
        return matches[0]
    inputs = find_columns(table, [*(options.text_columns or ()), *(options.feature_columns or ())])
    for names in () if configured_names else (_LABEL_NAMES, _FALLBACK_LABEL_NAMES):
        matches = [name for name in find_columns(table, names) if name not in inputs]
        if len(matches) > 1:
            raise InputError(
                f"{table.name}: {quote_values(matches)} could each be the labels. Name one with --labels-column."
            )
        if matches:
            return matches[0]
    raise create_missing_column_error(table, "labels", configured_names, "--labels-column")


def create_missing_column_error(
    table: Table, role: str, configured_names: Sequence[str] = (), option: str | None = None
) -> InputError:
    problem = f"no column {quote_values(configured_names)} for the {role}" if configured_names else f"no {role} column"
    advice = f"Name the right one with {option}" if option else "Rename the right one"
    return InputError(
        f"{table.name} has {problem}. Its columns are {quote_values(table.columns, 30) or 'none'}. "
        f"{advice}, or add a header row if there is none."
    )


def is_totals_label(cell: str) -> bool:
    """Return whether a last row that starts with `cell` holds the totals of the other rows."""
    return bool(_TOTALS.fullmatch(cell.strip()))


def find_columns(table: Table, names: Iterable[str]) -> list[str]:
    return list(filter(None, map(table.find_column, names)))
