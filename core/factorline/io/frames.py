"""Build and extend the data frames of pandas, polars and pyarrow. A library is imported only if it made the frame."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import orjson

from factorline.errors import InputError
from factorline.io.result_layout import FrameColumn
from factorline.io.table import open_table
from factorline.schema.record import normalize_column_name

_BATCH_SIZE = 2048


class FrameAdapter(ABC):
    """The operations on `frame` that differ among the libraries. None of them modifies it."""

    class_name: ClassVar[str] = "DataFrame"

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def get_column_names(self) -> list[str]:
        return [str(name) for name in self.frame.columns]

    def drop_index(self) -> Self:
        """Remove an index, which a reader would take for a column if it has a name."""
        return self

    def select_columns(self, names: Sequence[str]) -> Self:
        """Keep the columns that `names` refer to. Letter case and punctuation are ignored, as by the readers."""
        keys = set(map(normalize_column_name, names))
        indices = [index for index, name in enumerate(self.get_column_names()) if normalize_column_name(name) in keys]
        return type(self)(self._take_columns(indices))

    @abstractmethod
    def rename_columns(self, new_names: list[str]) -> Self:
        """`new_names` has one name for each column."""

    @abstractmethod
    def create_frame(self, columns: Mapping[str, FrameColumn]) -> Any:
        """Return a frame of the same library, with the same rows and index, that has only `columns`."""

    @abstractmethod
    def append_columns(self, columns: Mapping[str, FrameColumn]) -> Any:
        """Return a frame that has `columns` after its own."""

    @abstractmethod
    def _take_columns(self, indices: list[int]) -> Any: ...


class _PandasAdapter(FrameAdapter):
    def drop_index(self) -> Self:
        return type(self)(self.frame.reset_index(drop=True))

    def rename_columns(self, new_names: list[str]) -> Self:
        # A label that is not a string, such as 0, keeps its type unless it is renamed.
        labels = [old if str(old) == new else new for old, new in zip(self.frame.columns, new_names, strict=True)]
        return type(self)(self.frame.set_axis(labels, axis=1))

    def create_frame(self, columns: Mapping[str, FrameColumn]) -> Any:
        import pandas

        dtypes = {float: "float64", int: "int64", str: None}
        series = {
            name: pandas.Series(values, dtype=dtypes.get(value_type, object))
            for name, (value_type, values) in columns.items()
        }
        return pandas.DataFrame(series, index=pandas.RangeIndex(len(self.frame))).set_axis(self.frame.index)

    def append_columns(self, columns: Mapping[str, FrameColumn]) -> Any:
        import pandas

        frames = [frame.reset_index(drop=True) for frame in (self.frame, self.create_frame(columns))]
        return pandas.concat(frames, axis=1).set_axis(self.frame.index)

    def _take_columns(self, indices: list[int]) -> Any:
        return self.frame.iloc[:, indices]


class _PolarsAdapter(FrameAdapter):
    def rename_columns(self, new_names: list[str]) -> Self:
        return type(self)(self.frame.rename(dict(zip(self.frame.columns, new_names, strict=True))))

    def create_frame(self, columns: Mapping[str, FrameColumn]) -> Any:
        import polars

        encoded_columns = {name: _encode_objects(column) for name, column in columns.items()}
        return polars.DataFrame(
            [polars.Series(name, values, dtype=value_type) for name, (value_type, values) in encoded_columns.items()]
        )

    def append_columns(self, columns: Mapping[str, FrameColumn]) -> Any:
        return self.frame.hstack(self.create_frame(columns).get_columns())

    def _take_columns(self, indices: list[int]) -> Any:
        return self.frame[:, indices]


class _ArrowAdapter(FrameAdapter):
    class_name = "Table"

    def get_column_names(self) -> list[str]:
        return list(self.frame.column_names)

    def rename_columns(self, new_names: list[str]) -> Self:
        return type(self)(self.frame.rename_columns(new_names))

    def create_frame(self, columns: Mapping[str, FrameColumn]) -> Any:
        import pyarrow

        arrow_types: dict[Any, Any] = {str: pyarrow.string(), int: pyarrow.int64(), float: pyarrow.float64()}
        arrow_types |= {list[str]: pyarrow.list_(pyarrow.string()), list[float]: pyarrow.list_(pyarrow.float64())}
        encoded_columns = {name: _encode_objects(column) for name, column in columns.items()}
        return pyarrow.table(
            {
                name: pyarrow.array(values, arrow_types[value_type])
                for name, (value_type, values) in encoded_columns.items()
            }
        )

    def append_columns(self, columns: Mapping[str, FrameColumn]) -> Any:
        new_columns = self.create_frame(columns)
        frame = self.frame
        for name in columns:
            frame = frame.append_column(name, new_columns[name])
        return frame

    def _take_columns(self, indices: list[int]) -> Any:
        return self.frame.select(indices)


_ADAPTERS: dict[str, type[FrameAdapter]] = {
    "pandas": _PandasAdapter,
    "polars": _PolarsAdapter,
    "pyarrow": _ArrowAdapter,
}


def find_frame_adapter(value: Any) -> FrameAdapter | None:
    """Return the adapter for `value`, or None if it is not a data frame. A subclass of a frame is a frame."""
    for value_class in type(value).__mro__:
        adapter_class = _ADAPTERS.get(value_class.__module__.partition(".")[0])
        if adapter_class and value_class.__name__ == adapter_class.class_name:
            return adapter_class(value)
    return None


def get_frame_adapter(frame: Any) -> FrameAdapter:
    """Return the adapter for `frame`, or raise an `InputError` that says how to make a data frame of it."""
    adapter = find_frame_adapter(frame)
    if adapter:
        return adapter
    advice = "For lists of texts or dictionaries, call label, recommend or score."
    for method in ("to_frame", "collect"):
        if hasattr(frame, method):
            advice = f"Call its {method}() first."
    raise InputError(
        f"Expected a pandas or polars DataFrame or a pyarrow Table, not the type {type(frame).__name__}. {advice}"
    )


def iterate_rows(rows: Any) -> Iterator[Mapping[str, Any]]:
    """Iterate over `rows`. A data frame yields dictionaries of its non-missing cells, as a file would hold them."""
    if not find_frame_adapter(rows):
        yield from rows
        return
    with open_table(rows) as table:
        for columns in table.read_batches(table.columns, _BATCH_SIZE):
            for cells in zip(*columns, strict=True):
                yield {name: cell for name, cell in zip(table.columns, cells, strict=True) if cell is not None}


def _encode_objects(column: FrameColumn) -> FrameColumn:
    """Arrow columns have one type, so values of varying structure become JSON text."""
    if column.value_type is not object:
        return column
    return FrameColumn(str, [orjson.dumps(value).decode() for value in column.values])
