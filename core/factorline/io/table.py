"""One reader for every table, whatever its format and whichever task it serves."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from factorline.errors import InputError
from factorline.io.documents import DocumentPaths
from factorline.io.scan import TableScan, disable_progress_bar, quote_identifier, quote_literal, summarize_error
from factorline.job_config import DialectPath
from factorline.schema.record import normalize_column_name
from factorline.settings import ReaderOptions

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class ArrowFrame(Protocol):
    """A pandas, polars or pyarrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Column = list[str | None]
MAX_PARTS = 1000

_TRIMMED = "nullif(trim(c, ' ' || chr(9) || chr(10) || chr(13) || chr(160)), '')"


class Table:
    """Named columns of text. A missing value is None, and a list or object is its JSON."""

    def __init__(self, name: str, connection: "DuckDBPyConnection", scan: TableScan, format: str) -> None:
        self.name = name
        self.format = format
        self.columns = scan.columns
        self.row_count = scan.row_count
        self.notes = scan.notes
        self.sql_types = scan.sql_types
        self.dialect: dict[str, str | None] = {}
        """This file's own reader options, which override the model's."""
        self._db = connection
        self._scan = scan
        self._build_query = scan.build_query
        self._loaded_column: str | None = None
        self._column_indices = {column: index for index, column in reversed(list(enumerate(self.columns)))}

    def find_column(self, name: str) -> str | None:
        """Return the column called `name`, ignoring letter case, spaces, hyphens and underscores."""
        matches = self._columns_by_key.get(normalize_column_name(name), [])
        if len(matches) > 1 and matches.count(name) != 1:
            raise InputError(f"{self.name} has {len(matches)} columns named {name!r}. Rename all but one.")
        return name if name in matches else next(iter(matches), None)

    def read_batches(self, columns: Sequence[str], size: int) -> Iterator[list[Column]]:
        """Stream `columns` in order, `size` rows at a time. Only one stream can be open at a time."""
        if not self.row_count:
            return
        with self._translate_errors():
            result = self._db.execute(self._build_query([self._column_indices[column] for column in columns]))
            while rows := result.fetchmany(size):
                yield list(map(list, zip(*rows, strict=True)))

    def read_columns(self, columns: Sequence[str]) -> list[Column]:
        """Return `columns` in full. They are read in batches, so that the data is in memory only once."""
        result: list[Column] = [[] for _ in columns]
        for batch in self.read_batches(columns, 512):
            for column, part in zip(result, batch, strict=True):
                column += part
        return result

    def query_column(self, column: str, *statements: str) -> list[dict[str, Any]]:
        """Run SQL on one column and return each statement's NumPy arrays, with no Python object for each cell.

        The statements see `cells(rowid, cell)`, with values trimmed and blanks as NULL.
        """
        with self._translate_errors():
            if column != self._loaded_column:
                rows = self._build_query([self._column_indices[column]])
                self._db.execute(f"CREATE OR REPLACE TEMP TABLE cells AS SELECT {_TRIMMED} AS cell FROM ({rows}) t(c)")
                self._loaded_column = column
            return [self._db.execute(statement).fetchnumpy() for statement in statements]

    def cache_columns(self) -> None:
        """Parse the file once into a temporary table, which speeds up reading many columns one by one."""
        column_indices = list(range(len(self.columns)))
        rows = f"({self._scan.build_query(column_indices)}) t({', '.join(f'c{index}' for index in column_indices)})"
        with self._translate_errors():
            self._db.execute(f"CREATE TEMP TABLE IF NOT EXISTS cached AS FROM {rows}")
        self._build_query = lambda indices: f"SELECT {', '.join(f'c{index}' for index in indices)} FROM cached"

    def open_cursor(self) -> tuple["DuckDBPyConnection", str]:
        """Return a cursor that can stream alongside `read_batches`, and the name of its copy of the table.

        The copy has the text columns c0, c1 and so on. Call this before a stream is open.
        """
        indices = list(range(len(self.columns)))
        if indices and self.row_count:
            rows = f"({self._build_query(indices)}) t({', '.join(f'c{index}' for index in indices)})"
            with self._translate_errors():
                self._db.execute(f"CREATE TABLE IF NOT EXISTS shared_rows AS FROM {rows}")
        return self._db.cursor(), "shared_rows"

    def save_parts(self, directory: Path, rows: int) -> list[Path]:
        """Write the table as Parquet files of at most `rows` rows, in order. Return [] if it fits in one part."""
        starts = range(0, self.row_count, rows)
        if len(starts) > MAX_PARTS:
            raise InputError(f"The file makes {len(starts):,} parts, and the limit is {MAX_PARTS:,}. Raise part_rows.")
        if len(starts) < 2:
            return []
        self.cache_columns()
        unique_columns = [first for first, *_ in self._columns_by_key.values() if first] or self.columns[:1]
        select_list = ", ".join(
            f"c{self._column_indices[column]} AS {quote_identifier(column or '_')}" for column in unique_columns
        )
        parts = {start: directory / f"part-{start // rows:06d}.parquet" for start in starts}
        for start, part in parts.items():
            query = f"SELECT {select_list} FROM cached WHERE cached.rowid >= {start} AND cached.rowid < {start + rows}"
            self._db.execute(f"COPY ({query}) TO {quote_literal(str(part.absolute()))} (FORMAT parquet)")
        return list(parts.values())

    def locate_row(self, row: int) -> str:
        """Return the location of the row with index `row`, such as "line 7". It rereads the file, so it is slow."""
        with suppress(InputError):  # The line counter is stricter about stray quotes than DuckDB is.
            if self._scan.list_locations:
                location = next(islice(self._scan.list_locations(), row, None), None)
                if location:
                    return location
        return f"row {row + 1}"

    @cached_property
    def _columns_by_key(self) -> dict[str, list[str]]:
        by_key: dict[str, list[str]] = {}
        for column in self.columns:
            by_key.setdefault(normalize_column_name(column), []).append(column)
        return by_key

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except duckdb.Error as error:
            raise InputError(f"Cannot read {self.name}: {summarize_error(error)}") from None


class TableHeader(Table):
    """Column names without rows, so that they are found by the same rules as a file's."""

    def __init__(self, name: str, columns: Iterable[str]) -> None:
        self.name = name
        self.columns = list(columns)


Source = str | os.PathLike[str] | ArrowFrame | Table | DocumentPaths


@contextmanager
def open_table(
    source: Source, options: ReaderOptions | None = None, expected: Collection[str] = (), role: str | None = None
) -> Iterator[Table]:
    """Open and check a table. Column names that are `expected` help to distinguish the header from titles above it.

    `role` is that of a side table, such as `items`, or `documents` for texts that need no labels.
    """
    if isinstance(source, Table):
        yield source
        return

    import duckdb

    from factorline.io.readers import FileScanner
    from factorline.io.typed_tables import scan_frame

    dialect = source.dialect if isinstance(source, DialectPath) else {}
    options = (options or ReaderOptions()).model_copy(update=dialect)
    with (
        tempfile.TemporaryDirectory(prefix="factorline-") as temporary_directory,
        duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "temp_directory": str(Path(temporary_directory, "spill")),
            }
        ) as connection,
    ):
        disable_progress_bar(connection)
        scanner = FileScanner(connection, options, expected, role, Path(temporary_directory))
        if isinstance(source, DocumentPaths):
            table = Table("the input", connection, scanner.scan_members(source.list_members(), "the input"), "folder")
        elif isinstance(source, str | os.PathLike):
            file, scan = scanner.scan_path(Path(source))
            table = Table(file.name, connection, scan, file.kind)
        else:
            table = Table("the data frame", connection, scan_frame(connection, source), "frame")
        table.dialect = dialect
        yield table
